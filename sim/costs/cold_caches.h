#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "sim/costs/loads.h"
#include "sim/replay/driver.h"
#include "sim/sizing/cache_footprints.h"

namespace embsim {

/// The caches that have not filled before the batches whose loads are kept, or whose DRAM above an
/// SSD has not. Their shards' loads wait for the end of the trace, and then get a long run's
/// traffic in place of the cold start's.
class ColdCaches {
 public:
  struct Sizes {
    const CachePolicy& policy;
    std::optional<std::int64_t> dram_rows;  ///< Only if there is an SSD below DRAM.
  };

  /// Starts with the caches of all the inputs, which must outlive this.
  ColdCaches(const std::deque<CacheInput>& inputs, int threads);

  /// Keeps the traffic of a cache that has filled in time, and that of its DRAM if that has too.
  void note_filled(std::size_t cache, bool with_dram);
  void add_batch(const BucketizedBatch& batch);
  /// Takes a shard's load in the next kept batch, and says so, if the shard's cache is cold.
  bool put_aside(const Shard& shard, const ShardLoad& load);
  /// Adds all that was put aside to the ranks of the kept batches.
  void add_steady_loads(const Hardware& hardware, const PolicyKind& kind,
                        const std::function<Sizes(std::size_t cache)>& sizes_of, Loads& loads);

 private:
  static std::pair<int, int> key_of(const Shard& shard) { return {shard.table, shard.part.index}; }

  const std::deque<CacheInput>& inputs_;
  int threads_;
  std::vector<bool> is_filled_;
  std::vector<std::unique_ptr<CacheFootprints>> footprints_;       ///< Null once none is needed.
  std::map<std::pair<int, int>, std::vector<ShardLoad>> waiting_;  ///< By shard, and then by batch.
};

}  // namespace embsim
