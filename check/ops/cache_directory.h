#pragma once

#include <map>
#include <memory>

#include "check/problem.h"
#include "embsim/cache.h"

namespace embsim {

/// A directory for each stream, made on first use. Problems that share them follow one another.
class CheckDirectories {
 public:
  /// With locking, each prefetch finds the `prefetch_depth` batches before it locked.
  explicit CheckDirectories(const CacheConfig& config, int prefetch_depth = 0)
      : config_(config), prefetch_depth_(prefetch_depth) {}

  const CacheConfig& config() const { return config_; }
  int prefetch_depth() const { return prefetch_depth_; }
  CacheDirectory& on(Stream& stream);

 private:
  CacheConfig config_;
  int prefetch_depth_;
  std::map<const Stream*, std::unique_ptr<CacheDirectory>> directories_;
};

/// Prefetches batches in turn, so it may run only once on each stream. Its outputs are
/// "lxu_cache_locations", of all batches end to end; "uvm_cache_stats"; and "lookup_stats", which
/// holds the four other `CacheCounters`. Its parts are the cache's sets.
class PrefetchProblem final : public ExactProblem {
 public:
  PrefetchProblem(std::shared_ptr<CheckDirectories> directories,
                  std::vector<std::vector<LinearId>> batches);

  std::string_view op() const override { return "cache_prefetch"; }
  CaseInputs case_inputs() const override;
  Outputs run(Stream& stream) const override;

  Parts parts() const override;
  std::optional<std::int64_t> part_of(const WrongValue& value) const override;
  Slice slice(const Parts& parts, const Outputs& outputs) const override;

 private:
  std::string place_in(const std::string& name, std::int64_t position) const override;

  /// The set of each id, of all batches end to end.
  std::vector<std::int64_t> sets_of_ids() const;

  std::shared_ptr<CheckDirectories> directories_;
  std::vector<std::vector<LinearId>> batches_;
};

}  // namespace embsim
