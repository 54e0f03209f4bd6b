#pragma once

#include <vector>

#include "sim/policies/cache_policy.h"
#include "sim/replay/linearizer.h"
#include "sim/sizing/footprint.h"

namespace embsim {

/// The long run of an LRU DRAM between a cache and an SSD.
struct SteadyDram {
  std::vector<Guesses<double>> misses;  ///< Each shard's, in a batch.
  /// The share of the cache's write-backs whose copy has left DRAM since the cache fetched them.
  double rewritten_share = 0;
};

/// The footprints of the shards that share a cache, which give that cache's steady state.
class CacheFootprints {
 public:
  /// Follows the shards of a linearizer, which must outlive this.
  explicit CacheFootprints(const Linearizer& linearizer);

  void add_batch(const BucketizedBatch& batch, int threads);
  /// Ends the counting. The functions below come after this.
  void finish(int threads);

  /// The batches in which the shards use so many rows, or infinity if they never do.
  double batches_to_use(double rows) const;
  /// Each shard's distinct misses in a batch, once the cache has long been running. The estimate is
  /// LRU's for every policy, but other policies get a wider range.
  std::vector<Guesses<double>> steady_misses(const PolicyKind& kind,
                                             const CachePolicy& policy) const;
  SteadyDram steady_dram(std::int64_t cache_rows, std::int64_t dram_rows) const;

 private:
  std::vector<const Footprint*> shards() const;

  const Linearizer& linearizer_;
  std::vector<FootprintCounter> counters_;
  std::vector<Footprint> footprints_;
};

}  // namespace embsim
