#pragma once

#include <map>
#include <memory>

#include "embsim/cache.h"
#include "reference/check/problem.h"

namespace embsim {

/// A directory for each stream, made on first use. Problems that share them follow one another.
class CheckDirectories {
 public:
  explicit CheckDirectories(const CacheGeometry& geometry) : geometry_(geometry) {}

  const CacheGeometry& geometry() const { return geometry_; }
  CacheDirectory& on(Stream& stream);

 private:
  CacheGeometry geometry_;
  std::map<const Stream*, std::unique_ptr<CacheDirectory>> directories_;
};

/// Prefetches batches in turn, so it may run only once on each stream. Its outputs are
/// "lxu_cache_locations", of all batches end to end; "uvm_cache_stats"; and "lookup_stats", which
/// holds the four other `CacheCounters`.
class PrefetchProblem final : public Problem {
 public:
  PrefetchProblem(std::shared_ptr<CheckDirectories> directories,
                  std::vector<std::vector<LinearId>> batches);

  std::string_view op() const override { return "cache_prefetch"; }
  Outputs run(Stream& stream) const override;

 private:
  std::string place_of(const std::string& name, std::int64_t position) const override;

  std::shared_ptr<CheckDirectories> directories_;
  std::vector<std::vector<LinearId>> batches_;
};

}  // namespace embsim
