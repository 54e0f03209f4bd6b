#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "sim/costs/loads.h"
#include "sim/replay/driver.h"
#include "sim/sizing/cache_footprints.h"

namespace embsim {

/// The caches that have not filled before the batches whose loads are kept. Their shards' loads
/// wait for the end of the trace, and then get a long run's traffic in place of the cold start's.
class ColdCaches {
 public:
  /// Starts with the caches of all the inputs, which must outlive this.
  ColdCaches(const std::deque<CacheInput>& inputs, int threads);

  /// Leaves out a cache that has filled in time.
  void forget(std::size_t cache);
  void add_batch(const BucketizedBatch& batch);
  /// Takes a shard's load in the next kept batch, and says so, if the shard's cache is cold.
  bool put_aside(const Shard& shard, const ShardLoad& load);
  /// Adds all that was put aside to the ranks of the kept batches.
  void add_steady_loads(const Hardware& hardware, const PolicyKind& kind,
                        const std::function<const CachePolicy&(std::size_t cache)>& policy_of,
                        Loads& loads);

 private:
  static std::pair<int, int> key_of(const Shard& shard) { return {shard.table, shard.part.index}; }

  const std::deque<CacheInput>& inputs_;
  int threads_;
  std::vector<std::unique_ptr<CacheFootprints>> footprints_;  ///< Null for a cache that has filled.
  std::map<std::pair<int, int>, std::vector<ShardLoad>> waiting_;  ///< By shard, and then by batch.
};

}  // namespace embsim
