#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/tables/kv/tiers.h"
#include "sim/policies/cache_policy.h"
#include "sim/policies/checked_policy.h"
#include "sim/replay/driver.h"

namespace embsim {

/// What lies below a cache.
struct StoreChoice {
  Store store = Store::dram;
  /// For `dram_ssd`: the rows that DRAM holds, which may be 0, and how it chooses them. The policy
  /// must take one lookup at a time.
  std::int64_t dram_rows = 0;
  ChosenPolicy dram_policy{{.name = "lru"}};
};

/// The store that the plan gives a TBE, or nothing if its tables are not key-value tables.
std::optional<StoreChoice> planned_store(const ShardingPlan& plan, const Tbe& tbe,
                                         OptimizerType optimizer);
/// The DRAM that each row of a TBE's store takes, which is that of its widest cached shard.
std::int64_t dram_bytes_of_row(const ShardingPlan& plan, const Tbe& tbe, OptimizerType optimizer);

/// Follows the rows that one cache misses and writes back, through DRAM and the SSD.
/// docs/reference/tiers.md has the rules.
class LowerTiers {
 public:
  /// `by_batch` is the turn of the cache above. The input must outlive this.
  LowerTiers(const CacheInput& input, const StoreChoice& choice, bool by_batch);

  /// Takes what the cache has done with a batch.
  void serve(const Lookups& lookups, Outcome& outcome);

  Store store() const { return store_; }
  /// The last batch's events for each shard.
  const std::vector<TierEvents>& events() const { return events_; }
  /// Whether DRAM has had to hand a row down, or never will.
  bool is_dram_filled() const { return dram_ == nullptr || has_demoted_; }

 private:
  void take_batch_turn(const Lookups& lookups, Outcome& outcome);
  void take_lookup_turns(const Lookups& lookups, Outcome& outcome);
  void write_back(IdOrdinal row);
  /// Serves the cache's misses: first those that DRAM holds, and then those on the SSD.
  void fetch(std::span<const IdOrdinal> rows);
  /// Offers a row to DRAM, and says whether DRAM holds it then.
  bool put_in_dram(IdOrdinal row);
  TierEvents& events_of(IdOrdinal row) { return events_[input_.linearizer.shard_of(row)]; }

  const CacheInput& input_;
  Store store_;
  bool by_batch_;
  std::string policy_name_;
  std::unique_ptr<CheckedPolicy> dram_;  ///< Null unless DRAM is a cache of the SSD.
  bool has_demoted_ = false;
  HugeVector<std::uint8_t> is_stored_;  ///< By ordinal: whether the row has been written back.
  HugeVector<LinearId> id_of_;          ///< By ordinal, for the rows that have missed.
  std::vector<LinearId> ids_;           ///< By lookup.
  /// The last batch's rows that found no line. They are written back when the next batch comes.
  std::vector<IdOrdinal> scratch_pad_;
  std::vector<IdOrdinal> missed_, leaving_, on_ssd_;
  std::vector<TierEvents> events_;
};

}  // namespace embsim
