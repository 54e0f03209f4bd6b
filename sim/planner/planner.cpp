#include "sim/planner/planner.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

#include "core/base/text.h"
#include "embsim/error.h"
#include "runtime/sharding/torchrec_plan.h"
#include "sim/planner/local_search.h"
#include "sim/planner/offloading.h"

// Each sharding type has TBEs and collectives of its own, whose fixed costs go only when the last
// table of that type does. Small changes therefore seldom lead from one mix of types to another. So
// the search first makes a short attempt with each of many mixes, whose fixed costs it takes as
// paid. It then goes on for longer from the best few, and at last allows them all types.

namespace embsim {
namespace {

constexpr std::size_t kMixesContinued = 3;
constexpr int kRounds = 4;
/// Load factors grow and shrink by this factor, which is about 4%.
const double kFinerStep = std::exp2(1.0 / 16);

/// Each type alone and each pair of types, with and without data-parallel tables beside them.
std::vector<ShardingTypes> mixes_of_types() {
  constexpr auto kReplicas = static_cast<std::size_t>(Sharding::data_parallel);
  std::vector mixes{ShardingTypes().set(kReplicas)};
  for (std::size_t one = 0; one < kShardings; ++one) {
    for (std::size_t two = one; two < kShardings; ++two) {
      if (one == kReplicas || two == kReplicas) continue;
      const ShardingTypes pair = ShardingTypes().set(one).set(two);
      mixes.insert(mixes.end(), {pair, ShardingTypes(pair).set(kReplicas)});
    }
  }
  return mixes;
}

/// Gives the HBM that the search's coarse load factors have left over to the caches, in turn.
void grow_caches(Finalist& finalist, OptimizerType optimizer) {
  ShardingPlan& plan = finalist.plan;
  std::vector<double> spare = finalist.room;
  const auto spend = [&](int table, double sign) {
    bool has_room = true;
    for (const Shard& shard : plan.shards_of(table))
      has_room &=
          (spare[shard.rank] -= sign * hbm_bytes(plan, {shard.rank, {shard}}, optimizer)) >= 0;
    return has_room;
  };
  std::vector<int> growing;
  for (int t = 0; t < std::ssize(plan.tables); ++t) {
    spend(t, 1);
    if (plan.tables[t].load_factor) growing.push_back(t);
  }
  const auto stops_growing = [&](int table) {
    double& factor = *plan.tables[table].load_factor;
    const double before = factor;
    spend(table, -1);
    factor = round_load_factor(before * kFinerStep);
    if (spend(table, 1) && factor <= 1 && has_few_enough_lines(plan, table)) return false;
    spend(table, -1);
    factor = before;
    spend(table, 1);
    return true;
  };
  while (!growing.empty()) std::erase_if(growing, stops_growing);
}

/// Lowers all load factors by the least number of `kFinerStep`s with which the plan fits.
std::optional<ShardingPlan> shrunk_to_fit(const ShardingPlan& plan, const std::vector<double>& room,
                                          const Budget& budget) {
  constexpr int kMostSteps = 1024;
  const auto shrunk = [&](int steps) {
    ShardingPlan own = plan;
    for (ShardedTable& table : own.tables) {
      if (table.load_factor)
        table.load_factor = round_load_factor(*table.load_factor / std::pow(kFinerStep, steps));
    }
    return own;
  };
  if (fits(plan, room, budget)) return plan;
  const auto steps = std::views::iota(1, kMostSteps);
  const auto least = std::ranges::partition_point(
      steps, [&](int count) { return !fits(shrunk(count), room, budget); });
  return least == steps.end() ? std::nullopt : std::optional(shrunk(*least));
}

/// The share of the fullest host's tables of a fixed size that its SSDs have no room for.
double ssd_excess(const ShardingPlan& plan, const Budget& budget) {
  if (std::ranges::none_of(plan.tables, uses_ssd, store_of)) return 0;
  const double needed = std::ranges::max(memory_of(plan, budget.optimizer).ssd_bytes);
  return needed > budget.ssd_bytes ? 1 - budget.ssd_bytes / needed : 0;
}

class Search {
 public:
  Search(SearchSpace& space, const Schedule& schedule, const ModelShape& model)
      : space_(space), proposal_(space, schedule, model), local_(space, proposal_) {}

  /// Gives no finalist if no plan fits in HBM and DRAM.
  std::vector<Finalist> run(const Progress& progress) {
    std::vector<Found> attempts;
    std::set<std::vector<std::vector<int>>> tried;
    const std::vector<ShardingTypes> mixes = mixes_of_types();
    auto report = [&, done = 0.0](double share) mutable {
      if (progress) progress(done += share);
    };
    for (const ShardingTypes types : mixes) {
      report(0.5 / static_cast<double>(mixes.size()));
      if (!has_all(types) || !tried.insert(local_.splits_with(types)).second) continue;
      local_.allow(types);
      const ShardingTypes prepaid = types.count() > 1 ? types : ShardingTypes();
      proposal_.prepay(prepaid);
      local_.place_greedily();
      local_.pack_memory();
      attempts.push_back(improve(changes(150), 0, prepaid));
    }
    std::ranges::stable_sort(attempts, {}, &Found::order);
    attempts.resize(std::min(attempts.size(), kMixesContinued));
    for (Found& attempt : attempts) {
      for (int round = 0; round < kRounds; ++round) {
        local_.allow(round + 1 < kRounds ? types_of(attempt.choices) : ShardingTypes().set());
        proposal_.put_all(attempt.choices);
        attempt = std::ranges::min(attempt, improve(changes(600), round, {}), {}, &Found::order);
        report(0.5 / static_cast<double>(kRounds * attempts.size()));
      }
    }
    if (best_.empty()) {
      proposal_.put_all(std::ranges::min(attempts, {}, &Found::order).choices);
      local_.pack_memory();
      return {};
    }
    std::vector<Found> ranked;
    for (const auto& [types, found] : best_) ranked.push_back(found);
    std::ranges::stable_sort(ranked, {}, &Found::order);
    std::vector<Finalist> finalists;
    finalists.reserve(ranked.size());
    for (const Found& found : ranked) finalists.push_back(finalist_of(found));
    return finalists;
  }

  /// After a run that gave no finalist, whether the plan that came closest fits in HBM.
  bool lacks_only_dram() { return proposal_.hbm_excess() == 0; }

  /// After a run that gave no finalist, what the plan that came closest is short of.
  Error why_none_fits() {
    const Budget& budget = space_.budget;
    if (lacks_only_dram())
      return {"dram",
              fmt::format(
                  "{} on each host is too little for the tables that do not fit in HBM, which take "
                  "about {}",
                  in_bytes(budget.dram_bytes),
                  in_bytes(std::ranges::max(memory_of(space_.plan_of(proposal_.choices()),
                                                      budget.optimizer, budget.kept_rows)
                                                .dram_bytes))),
              budget.kept_rows.empty()
                  ? "give the host's true size, or plan for more `ranks`"
                  : "give the host's true size, more `ranks`, or fewer `keep_batches`"};
    double fullest = 0;
    for (int rank = 0; rank < space_.given.ranks; ++rank)
      fullest = std::max(fullest, proposal_.fullness(rank));
    return {budget.includes_buffers ? "hbm" : "budget",
            fmt::format("{} for the tables is too little: even with the tables on the host, one "
                        "rank needs {} for "
                        "row-wise optimizer state, buffers and the smallest caches",
                        in_bytes(budget.hbm_bytes), in_bytes(fullest * budget.hbm_bytes)),
            "give the tables more memory or more `ranks`, and leave their sharding to the search"};
  }

 private:
  struct Found {
    std::pair<double, double> order() const { return {excess, step_us}; }

    Choices choices;
    double excess;
    double step_us;
  };

  ShardingTypes types_of(const Choices& choices) const {
    ShardingTypes types;
    for (int t = 0; t < space_.tables(); ++t)
      types.set(static_cast<std::size_t>(space_.split(t, choices[t]).table.sharding));
    return types;
  }

  /// Whether each of these types is open to some table.
  bool has_all(ShardingTypes types) const {
    for (int t = 0; t < space_.tables(); ++t) {
      for (const Split& split : space_.splits(t))
        types.reset(static_cast<std::size_t>(split.table.sharding));
    }
    return types.none();
  }

  /// So many changes for each table, or fewer in a job so large that those would take long.
  std::int64_t changes(std::int64_t per_table) const {
    constexpr std::int64_t kMostTablesTimesRanks = 2048;
    return per_table * std::max<std::int64_t>(
                           4, std::min<std::int64_t>(space_.tables(),
                                                     kMostTablesTimesRanks / space_.given.ranks));
  }

  /// Simulates the proposal as it is, and keeps it if it is the best with its sharding types.
  Found judge() {
    const double memory_excess = proposal_.excess();
    const Found found{
        proposal_.choices(),
        memory_excess + ssd_excess(space_.plan_of(proposal_.choices()), space_.budget),
        proposal_.step_us()};
    if (memory_excess > 0) return found;
    Found& best = best_.try_emplace(types_of(found.choices).to_ulong(), found).first->second;
    if (found.order() < best.order()) best = found;
    return found;
  }

  /// Anneals the proposal, and returns the best of what it was, what it has become, and the best
  /// plan on the way.
  Found improve(std::int64_t changes, int first_stage, ShardingTypes prepaid) {
    std::vector found{judge()};
    proposal_.learn_weights();
    proposal_.prepay(prepaid);
    const std::optional<Choices> on_the_way = local_.anneal(changes, first_stage);
    local_.pack_memory();
    found.push_back(judge());
    if (on_the_way) {
      proposal_.put_all(*on_the_way);
      found.push_back(judge());
      local_.pack_memory();
      found.push_back(judge());
    }
    return std::ranges::min(found, {}, &Found::order);
  }

  Finalist finalist_of(const Found& found) {
    proposal_.put_all(found.choices);
    Finalist finalist{space_.plan_of(found.choices), found.step_us};
    for (int rank = 0; rank < space_.given.ranks; ++rank)
      finalist.room.push_back(space_.budget.hbm_bytes - proposal_.buffer_bytes(rank));
    grow_caches(finalist, space_.budget.optimizer);
    return finalist;
  }

  SearchSpace& space_;
  Proposal proposal_;
  LocalSearch local_;
  std::map<std::uint64_t, Found> best_;  ///< By the bits of the sharding types.
};

/// Tables with different stores cannot share a TBE, whose fixed costs can outweigh the SSD's. This
/// searches again with all key-value tables on the SSD, and makes the best such plan the first or
/// the second finalist if the SSDs have room for it.
void try_one_store(ShardingPlan given, const Survey& survey, const Hardware& hardware,
                   Budget budget, const Schedule& schedule, const ModelShape& model,
                   std::vector<Finalist>& finalists) {
  if (!budget.may_offload || !offload_key_value_tables(given)) return;
  budget.dram_batches = batches_in_dram(given, survey, budget);
  SearchSpace space(given, survey, hardware, budget);
  const std::vector<Finalist> found = Search(space, schedule, model).run({});
  if (found.empty()) return;
  const Finalist& best = found.front();
  const MemoryUse use = memory_of(best.plan, budget.optimizer, budget.kept_rows);
  if (std::ranges::max(use.ssd_bytes) > budget.ssd_bytes) return;
  const bool is_faster = best.estimated_us < finalists.front().estimated_us;
  finalists.insert(finalists.begin() + (is_faster ? 0 : 1), best);
}

}  // namespace

// Only a search shows whether the tables can be packed, so each one that fails for lack of DRAM
// offloads twice as many more as the one before.
std::vector<Finalist> search_plans(ShardingPlan given, const Survey& survey,
                                   const Hardware& hardware, Budget budget,
                                   const Schedule& schedule, const ModelShape& model,
                                   const Progress& progress) {
  start_offloading(given, budget);
  for (int more = 1;; more *= 2) {
    budget.dram_batches = batches_in_dram(given, survey, budget);
    SearchSpace space(given, survey, hardware, budget);
    Search search(space, schedule, model);
    if (std::vector<Finalist> finalists = search.run(progress); !finalists.empty()) {
      try_one_store(given, survey, hardware, budget, schedule, model, finalists);
      return finalists;
    }
    if (!search.lacks_only_dram() || !budget.may_offload || !offload_largest(given, budget))
      throw search.why_none_fits();
    for (int moved = 1; moved < more; ++moved) offload_largest(given, budget);
  }
}

bool fits(const ShardingPlan& plan, const std::vector<double>& room, const Budget& budget) {
  const MemoryUse use = memory_of(plan, budget.optimizer, budget.kept_rows);
  return std::ranges::equal(use.hbm_bytes, room, std::less_equal()) &&
         std::ranges::max(use.dram_bytes) <= budget.dram_bytes && ssd_excess(plan, budget) == 0;
}

ShardingPlan regrouped(const Finalist& finalist, ShardingPlan::Grouping grouping,
                       const Budget& budget) {
  ShardingPlan plan = finalist.plan;
  plan.grouping = grouping;
  plan = shrunk_to_fit(plan, finalist.room, budget).value_or(plan);
  size_key_value_caches(plan);  // The smallest of those grow, at the other caches' expense.
  return shrunk_to_fit(plan, finalist.room, budget).value_or(plan);
}

std::optional<ShardingPlan> with_single_load_factor(const Finalist& finalist,
                                                    const Budget& budget) {
  ShardingPlan plan = finalist.plan;
  // TorchRec sizes the cache of a key-value table in MiB, and not by a share.
  if (std::ranges::any_of(plan.tables, &ShardedTable::is_key_value)) return std::nullopt;
  plan.grouping = ShardingPlan::Grouping::as_torchrec;
  for (ShardedTable& table : plan.tables) {
    if (table.sharding != Sharding::data_parallel) Storage{Placement::cached, 1}.apply_to(table);
  }
  return shrunk_to_fit(plan, finalist.room, budget);
}

}  // namespace embsim
