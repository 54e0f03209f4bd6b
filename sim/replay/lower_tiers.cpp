#include "sim/replay/lower_tiers.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "sim/planner/memory_model.h"

namespace embsim {

std::int64_t dram_bytes_of_row(const ShardingPlan& plan, const Tbe& tbe, OptimizerType optimizer) {
  int widest = 0;
  for (const Shard& shard : tbe.shards) {
    if (plan.is_cached(shard)) widest = std::max(widest, RowBytes(plan, shard, optimizer).in_store);
  }
  return dram_bytes_of_row(widest);
}

std::optional<StoreChoice> planned_store(const ShardingPlan& plan, const Tbe& tbe,
                                         OptimizerType optimizer) {
  const auto cached =
      std::ranges::find_if(tbe.shards, [&](const Shard& shard) { return plan.is_cached(shard); });
  if (cached == tbe.shards.end()) return std::nullopt;
  const ShardedTable& table = plan.tables[cached->table];
  const Store store = store_of(table);
  if (store == Store::resident) return std::nullopt;
  if (store != Store::dram_ssd) return StoreChoice{store};
  const auto bytes = static_cast<std::int64_t>(*table.l2_cache_size * (1 << 30));
  return StoreChoice{store, bytes / dram_bytes_of_row(plan, tbe, optimizer)};
}

LowerTiers::LowerTiers(const CacheInput& input, const StoreChoice& choice, bool by_batch)
    : input_(input),
      store_(choice.store),
      by_batch_(by_batch),
      policy_name_(choice.dram_policy.name) {
  if (store_ != Store::dram_ssd || choice.dram_rows == 0) return;
  // No more rows than this have ordinals, and a policy may reserve memory for its size.
  const std::int64_t rows =
      std::min<std::int64_t>(choice.dram_rows, std::numeric_limits<IdOrdinal>::max());
  dram_ = blaming(policy_name_, std::nullopt, [&] {
    return std::make_unique<CheckedPolicy>(
        rows, not_null(choice.dram_policy.make_lookup_policy(rows)), nullptr);
  });
}

void LowerTiers::serve(const Lookups& lookups, Outcome& outcome) {
  events_.assign(input_.linearizer.shards().size(), {});
  is_stored_.resize(lookups.known_ordinals);
  const auto take_turns = [&] {
    by_batch_ ? take_batch_turn(lookups, outcome) : take_lookup_turns(lookups, outcome);
  };
  if (dram_ == nullptr) return take_turns();
  blaming(policy_name_, input_.history.now() - 1, [&] {
    const auto in_batch = during_batch(*dram_, lookups.known_ordinals);
    take_turns();
  });
}

void LowerTiers::take_batch_turn(const Lookups& lookups, Outcome& outcome) {
  leaving_ = outcome.evicted;
  leaving_.insert(leaving_.end(), scratch_pad_.begin(), scratch_pad_.end());
  scratch_pad_.clear();
  missed_.clear();
  id_of_.resize(lookups.known_ordinals);
  ids_ = lookups.ids;
  std::erase(ids_, input_.linearizer.sentinel());
  for (const auto [lookup, flags] : outcome.events()) {
    if ((flags & Outcome::missed) == 0 || !input_.history.is_first(lookup)) continue;
    missed_.push_back(lookups.ordinals[lookup]);
    id_of_[missed_.back()] = ids_[lookup];
    if ((flags & Outcome::uncached) != 0) scratch_pad_.push_back(missed_.back());
  }
  if (!outcome.preloaded.empty()) {
    // A row that the batch has missed, and that then gets a line, is fetched once and stays.
    const absl::flat_hash_set<IdOrdinal> preloaded(outcome.preloaded.begin(),
                                                   outcome.preloaded.end());
    for (std::vector<IdOrdinal>* rows : {&missed_, &scratch_pad_})
      std::erase_if(*rows, [&](IdOrdinal row) { return preloaded.contains(row); });
    missed_.insert(missed_.end(), outcome.preloaded.begin(), outcome.preloaded.end());
  }
  if (dram_ != nullptr) {
    // A batch's rows have no order of their own, so DRAM takes them by table and key.
    const auto id_of = [this](IdOrdinal row) { return id_of_[row]; };
    std::ranges::sort(leaving_, {}, id_of);
    std::ranges::sort(missed_, {}, id_of);
  }
  for (const IdOrdinal row : leaving_) write_back(row);
  fetch(missed_);
}

void LowerTiers::take_lookup_turns(const Lookups& lookups, Outcome& outcome) {
  const auto is_fetch = [](Outcome::Event event) { return (event.flags & Outcome::fetched) != 0; };
  // The first fetches may find room, and each later one evicts the next victim.
  std::int64_t free_rows =
      std::ranges::count_if(outcome.events(), is_fetch) - std::ssize(outcome.evicted);
  auto victim = outcome.evicted.begin();
  for (const Outcome::Event event : outcome.events()) {
    const IdOrdinal row = lookups.ordinals[event.lookup];
    if (is_fetch(event) && free_rows-- <= 0) write_back(*victim++);
    fetch({&row, 1});
    if (!is_fetch(event)) write_back(row);
  }
}

void LowerTiers::write_back(IdOrdinal row) {
  is_stored_[row] = 1;
  ++events_of(row).written_back;
  if (!put_in_dram(row)) ++events_of(row).bypassed;
}

void LowerTiers::fetch(std::span<const IdOrdinal> rows) {
  on_ssd_.clear();
  for (const IdOrdinal row : rows) {
    ++events_of(row).misses;
    if (is_stored_[row] == 0) {
      ++events_of(row).new_rows;
    } else if (dram_ != nullptr && dram_->is_cached(row)) {
      dram_->look_up(row);
    } else {
      on_ssd_.push_back(row);
    }
  }
  for (const IdOrdinal row : on_ssd_) {
    ++events_of(row).ssd_hits;
    put_in_dram(row);
  }
}

bool LowerTiers::put_in_dram(IdOrdinal row) {
  if (dram_ == nullptr) return false;
  const auto [hit, inserted, evicted] = dram_->look_up(row);
  if (hit || inserted) ++events_of(row).dram_writes;
  if (evicted != kNoKey) {
    ++events_of(evicted).demoted;
    has_demoted_ = true;
  }
  return hit || inserted;
}

}  // namespace embsim
