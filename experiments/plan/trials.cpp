#include "experiments/plan/trials.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/base/text.h"
#include "runtime/sharding/torchrec_plan.h"
#include "sim/planner/offloading.h"

namespace embsim {

std::vector<Entrant> entrants_of(const std::vector<Finalist>& finalists, const Survey& survey,
                                 const Budget& budget) {
  using enum ShardingPlan::Grouping;
  constexpr std::size_t kRunnersUp = 3;
  std::vector<Entrant> entrants;
  const auto enter = [&](const char* name, const ShardingPlan& plan, const Finalist& from) {
    const ShardingPlan sized = with_sized_dram(plan, survey, budget);
    entrants.push_back({name, sized, fits(sized, from.room, budget)});
  };
  const Finalist& best = finalists.front();
  const bool is_apart = best.plan.grouping == one_per_table;
  const bool all_in_hbm = lies_in_hbm(best.plan);
  if (!is_apart) enter("merged", regrouped(best, as_torchrec, budget), best);
  if (is_apart || !all_in_hbm)
    enter("one_tbe_per_table", regrouped(best, one_per_table, budget), best);
  if (!is_apart && !all_in_hbm) {
    if (const auto single = with_single_load_factor(best, budget))
      enter("single_load_factor", *single, best);
  }
  std::set<std::string> summaries;
  for (const Finalist& finalist : finalists) {
    if (summaries.size() > kRunnersUp) break;
    if (summaries.insert(summary_of(finalist.plan)).second && &finalist != &best)
      enter("runner_up", regrouped(finalist, best.plan.grouping, budget), finalist);
  }
  return entrants;
}

Entrant baseline_of(ShardingPlan today, const ShardingPlan& given, const Budget& budget) {
  today.optimizer = budget.optimizer;
  size_key_value_caches(today);
  const auto is_kept = [](const ShardedTable& own, const ShardedTable& fixed) {
    return own.spec.module == fixed.spec.module &&
           (!fixed.store || own.key_value_store() == fixed.store) &&
           (!fixed.sharding_is_given || own.sharding == fixed.sharding) &&
           (!fixed.ranks_are_given || own.ranks == fixed.ranks);
  };
  return {"baseline", today, fits(today, std::vector(today.ranks, budget.hbm_bytes), budget),
          std::ranges::equal(today.tables, given.tables, is_kept)};
}

bool lies_in_hbm(const ShardingPlan& plan) {
  return std::ranges::all_of(plan.tables, [](const ShardedTable& table) {
    return table.spec.placement == Placement::device;
  });
}

std::string summary_of(const ShardingPlan& plan) {
  std::map<Sharding, int> shardings;
  std::map<Placement, int> placements;
  for (const ShardedTable& table : plan.tables) {
    ++shardings[table.sharding];
    if (table.spec.placement != Placement::device) ++placements[table.spec.placement];
  }
  const auto listed = [](const auto& counts, const auto& words_for) {
    std::vector<std::string> items;
    for (const auto& [kind, count] : counts)
      items.push_back(fmt::format("{} {}", count, words_for(kind)));
    return joined(items);
  };
  const auto where = [](Placement placement) {
    return placement == Placement::host ? "in host memory" : "cached";
  };
  const auto on_ssd = std::ranges::count_if(plan.tables, uses_ssd, store_of);
  return listed(shardings, [](Sharding sharding) { return name_of(sharding); }) +
         (placements.empty() ? "" : "; " + listed(placements, where)) +
         (on_ssd == 0 ? "" : fmt::format(", {} on SSD", on_ssd));
}

}  // namespace embsim
