#pragma once

#include <memory>
#include <span>
#include <vector>

#include "embsim/cache_counts.h"
#include "sim/planner/memory_model.h"
#include "sim/policies/cache_policy.h"

namespace embsim {

/// A policy that serves one linearizer's lookups, and the accounts of its last batch.
class SimulatedCache {
 public:
  /// Without a policy, the shards are in host memory and have no cache.
  SimulatedCache(std::unique_ptr<CachePolicy> policy, bool by_batch, const Linearizer& linearizer,
                 std::vector<RowBytes> row_bytes);

  CachePolicy* policy() const { return policy_.get(); }
  void access(const Lookups& lookups, const History& history);
  /// By `CachePolicy::count`, which puts all on the first shard.
  void count(const Lookups& lookups) { counts_.assign(1, policy_->count(lookups)); }

  /// By shard. Samples are left to the caller, since they span caches.
  const std::vector<CacheCounts>& counts() const { return counts_; }
  /// The samples that had a miss in one of the linearizer's segments.
  std::span<const std::int32_t> missed_samples(std::size_t segment) const {
    return {missed_samples_.data() + sample_starts_[segment],
            missed_samples_.data() + sample_starts_[segment + 1]};
  }

 private:
  using Events = std::span<const Outcome::Event>;

  void count_segment(const Lookups& lookups, const History& history, std::size_t segment,
                     Events events);
  void count_moves(const std::vector<IdOrdinal>& keys, std::int64_t CacheCounts::*count);

  std::unique_ptr<CachePolicy> policy_;
  bool by_batch_;
  const Linearizer& linearizer_;
  std::vector<RowBytes> row_bytes_;
  Outcome outcome_;
  std::vector<CacheCounts> counts_;
  std::vector<std::int32_t> missed_samples_;
  std::vector<std::size_t> sample_starts_;
};

}  // namespace embsim
