#pragma once

#include <optional>
#include <vector>

#include "sim/replay/simulated_cache.h"
#include "sim/sizing/cache_footprints.h"

namespace embsim {

/// The distinct lookups and misses that a trace would have in caches that had long been running.
struct SteadyCounts {
  SteadyCounts& operator+=(const SteadyCounts& more);
  SteadyRate hit_rate() const;

  double lookups = 0;
  Guesses<double> misses{};
};

/// Follows a cache from empty. Until it has missed as many rows as it holds, its misses are those
/// of a cold start, and after that those of its steady state.
class SteadyState {
 public:
  /// The cache must outlive this. Its first `warmup` batches are never measured.
  SteadyState(const SimulatedCache& cache, const PolicyKind& kind, std::int64_t warmup,
              std::int64_t learning_batches);

  /// Notes the batch that the cache has just seen.
  void add_batch();

  bool is_idle() const { return lookups_ == 0; }
  bool is_filled() const { return missed_ >= cache_.rows_to_fill(); }
  /// Whether enough of the trace followed the cold start to show the steady state.
  bool is_measured() const;
  /// Whether the functions below need footprints, which may otherwise be null.
  bool needs_footprints() const { return !is_idle() && !(is_filled() && is_measured()); }

  /// The batches that filling takes, or nothing if the cache has room for every row that will come.
  std::optional<std::int64_t> batches_to_fill(const CacheFootprints* footprints) const;
  /// The counts of each shard. Where the cache counts all lookups on the first, only their sum
  /// holds.
  std::vector<SteadyCounts> counts(const CacheFootprints* footprints) const;

 private:
  const SimulatedCache& cache_;
  const PolicyKind& kind_;
  std::int64_t warmup_;
  std::int64_t learning_batches_;
  std::int64_t batches_ = 0;
  std::int64_t cold_batches_ = 0;
  std::int64_t missed_ = 0;           ///< The rows that have entered, until the cache has filled.
  std::int64_t lookups_ = 0;          ///< The distinct lookups of all batches.
  std::int64_t settled_lookups_ = 0;  ///< The distinct lookups after the cold start.
  std::vector<CacheCounts> all_;      ///< Each shard's counts.
  std::vector<CacheCounts>
      measured_;  ///< Each shard's counts after the cold start and the warm-up.
};

}  // namespace embsim
