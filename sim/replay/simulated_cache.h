#pragma once

#include <memory>
#include <span>
#include <vector>

#include "embsim/cache_counts.h"
#include "sim/planner/memory_model.h"
#include "sim/policies/cache_policy.h"
#include "sim/replay/driver.h"
#include "sim/replay/lower_tiers.h"

namespace embsim {

/// What one batch asked of one shard. `CacheCounts` leaves out the lookups that meet no cache.
struct ShardCounts : CacheCounts {
  std::int64_t all_lookups = 0;
  std::int64_t distinct_rows = 0;
  std::int64_t distinct_uncached = 0;  ///< The distinct rows that were served from host memory.
  TierEvents tiers{};                  ///< All 0 unless the cache has a store.
};

/// The policy that serves one input, and the accounts of its last batch.
class SimulatedCache {
 public:
  /// `options` has the rows, and all that caches have in common. An input that is not cached gets
  /// no policy. The tiers below a cache are followed only if it is given a `store`.
  SimulatedCache(const CacheInput& input, const ShardingPlan& plan, OptimizerType optimizer,
                 const ChosenPolicy& chosen, PolicyOptions options,
                 const std::optional<StoreChoice>& store = {});

  CachePolicy* policy() const { return policy_.get(); }
  /// The tiers below the cache, or null.
  const LowerTiers* lower_tiers() const { return lower_.get(); }
  /// The rows that it takes to fill the cache.
  std::int64_t rows_to_fill() const {
    return policy_ ? std::min(policy_->rows(), input_.linearizer.sentinel()) : 0;
  }
  /// How many of those rows a shard's `counts` stand for, while the cache has not filled.
  std::int64_t rows_filled(const CacheCounts& counts) const {
    return may_refuse_ ? counts.rows_fetched : counts.distinct_misses;
  }
  void access(std::int64_t batch);
  /// Serves a batch by `CachePolicy::count`, which puts all counts on the first shard.
  void count(std::int64_t batch) { counts_.assign(1, {policy_->count(input_.lookups(batch))}); }

  /// The last batch's counts for each shard. Samples are left to the caller, since they span
  /// caches.
  const std::vector<ShardCounts>& counts() const { return counts_; }
  const RowBytes& row_bytes(std::size_t shard) const { return row_bytes_[shard]; }
  /// The samples that had a miss in one of the linearizer's segments.
  std::span<const std::int32_t> missed_samples(std::size_t segment) const {
    return {missed_samples_.data() + sample_starts_[segment],
            missed_samples_.data() + sample_starts_[segment + 1]};
  }

 private:
  using Events = std::span<const Outcome::Event>;

  void count_segment(const Lookups& lookups, std::size_t segment, Events events);
  void count_tiers(const Lookups& lookups);
  void count_moves(const std::vector<IdOrdinal>& ordinals, std::int64_t CacheCounts::*count);

  std::unique_ptr<CachePolicy> policy_;
  std::unique_ptr<LowerTiers> lower_;
  bool by_batch_;
  bool may_refuse_;
  const CacheInput& input_;
  std::vector<RowBytes> row_bytes_;
  Outcome outcome_;
  std::vector<ShardCounts> counts_;
  std::vector<std::int32_t> missed_samples_;
  std::vector<std::size_t> sample_starts_;
};

}  // namespace embsim
