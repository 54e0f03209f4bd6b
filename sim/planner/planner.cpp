#include "sim/planner/planner.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "embsim/cache.h"
#include "sim/planner/knapsack.h"
#include "sim/planner/memory_model.h"

namespace embsim {
namespace {

/// Sizes and distances are taken this many to a doubling.
constexpr int kStepsPerOctave = 16;

/// A step's load factor has three digits, so that what a user pastes is what was planned.
double load_factor_at(int step) {
  const double exact = std::exp2(-static_cast<double>(step) / kStepsPerOctave);
  const double scale = std::pow(10, 2 - std::floor(std::log10(exact)));
  return std::round(exact * scale) / scale;
}

/// The chance that a row has left a cache of 32 ways once `ratio` times its lines have been used
/// by other rows: that 32 or more of those fell in the row's set.
double chance_of_eviction(double ratio) {
  if (ratio < 0.25 || ratio > 4) return ratio < 1 ? 0 : 1;
  const double mean = kCacheWays * ratio;
  double term = std::exp(-mean);
  double kept = 0;
  for (int others = 0; others < kCacheWays; term *= mean / ++others) kept += term;
  return 1 - kept;
}

/// The bytes that one shard is expected to move over the host link, both ways, in the whole trace.
/// The shard is behind a cache of so many `lines`, or without those on the host.
double traffic(const MissCurve& curve, const RowBytes& row, std::int64_t batches,
               std::optional<double> lines) {
  const auto lookups = static_cast<double>(curve.lookups().all);
  const auto distinct = static_cast<double>(curve.lookups().distinct);
  const double state = 2 * distinct * row.element_wise_state;
  if (!lines) return (lookups + 2 * distinct) * row.weights + state;

  const auto ids = static_cast<double>(curve.distinct_ids());
  double misses = ids;
  for (std::int64_t from = 0, to = 1; from < curve.distinct_ids();
       from = to, to += 1 + to / kStepsPerOctave) {
    const auto reuses =
        static_cast<double>(curve.misses(from).distinct - curve.misses(to).distinct);
    misses += reuses * chance_of_eviction(static_cast<double>(from + to - 1) / 2 / *lines);
  }
  // What a batch cannot fit is read for each lookup.
  const double per_batch = distinct / static_cast<double>(std::max<std::int64_t>(1, batches));
  const double uncached = per_batch > *lines ? lookups * (1 - *lines / per_batch) : 0;
  return (2 * misses - std::min(*lines, ids) + uncached) * row.weights + state;
}

struct Setting {
  Placement placement;
  std::optional<double> load_factor{};
};

void apply(const Setting& setting, ShardedTable& table) {
  table.spec.placement = setting.placement;
  table.load_factor = setting.load_factor;
}

/// The step whose load factor gives a shard of this height one set.
int last_step(std::int64_t rows) {
  return static_cast<int>(std::ceil(
      kStepsPerOctave * std::log2(std::max(1.0, static_cast<double>(rows) / kCacheWays))));
}

/// The setting that takes least HBM. A virtual table is always behind a cache.
Setting least_setting(const ShardingPlan& plan, int table) {
  if (!plan.tables[table].spec.is_virtual()) return {Placement::host};
  return {Placement::cached, load_factor_at(last_step(plan.shards_of(table).front().rows))};
}

/// Whether FBGEMM can number the lines of the table's cache.
bool has_few_enough_lines(const ShardingPlan& plan, int table) {
  return cache_sets_for(plan.shards_of(table).front().rows, *plan.tables[table].load_factor) <
         std::numeric_limits<CacheLine>::max() / kCacheWays;
}

/// A table's options: the host, each cache that is smaller than the table itself, and the device.
knapsack::Item list_options(ShardingPlan& plan, int table, const std::vector<MissCurve>& curves,
                            std::int64_t batches, const Budget& budget,
                            std::vector<Setting>& settings) {
  const std::vector<Shard> shards = plan.shards_of(table);
  knapsack::Item item;
  for (const Shard& shard : shards) item.sacks.push_back(shard.rank);
  const auto weigh = [&](const Setting& setting) {
    apply(setting, plan.tables[table]);
    knapsack::Option option;
    for (std::size_t s = 0; s < shards.size(); ++s) {
      option.weights.push_back(hbm_bytes(plan, {shards[s].rank, {shards[s]}}, budget.optimizer));
      if (setting.placement == Placement::device) continue;
      std::optional<double> lines;
      if (setting.load_factor)
        lines =
            kCacheWays * static_cast<double>(cache_sets_for(shards[s].rows, *setting.load_factor));
      option.cost += traffic(curves[curves.size() > 1 ? s : 0],
                             RowBytes(plan, shards[s], budget.optimizer), batches, lines);
    }
    return option;
  };

  const bool is_virtual = plan.tables[table].spec.is_virtual();
  settings = {least_setting(plan, table)};
  item.options = {weigh(settings.back())};
  const knapsack::Option on_device = weigh({Placement::device});
  for (int step = last_step(shards.front().rows); step >= 0; --step) {
    const Setting setting{Placement::cached, load_factor_at(step)};
    knapsack::Option option = weigh(setting);
    if (option.weights.front() > budget.bytes) break;
    if (is_virtual ? !has_few_enough_lines(plan, table) : option.weight() >= on_device.weight())
      break;
    if (option.weight() == item.options.back().weight()) continue;
    settings.push_back(setting);
    item.options.push_back(std::move(option));
  }
  if (is_virtual) return item;
  settings.push_back({Placement::device});
  item.options.push_back(on_device);
  return item;
}

}  // namespace

double least_hbm_bytes(ShardingPlan plan, OptimizerType optimizer) {
  plan.grouping = ShardingPlan::Grouping::one_per_table;
  for (int t = 0; t < std::ssize(plan.tables); ++t) apply(least_setting(plan, t), plan.tables[t]);
  return most_hbm_bytes(plan, optimizer);
}

Placed choose_placements(ShardingPlan plan, const MissCurves& curves, std::int64_t batches,
                         const Budget& budget) {
  plan.grouping = ShardingPlan::Grouping::one_per_table;
  std::vector<std::vector<Setting>> settings(plan.tables.size());
  std::vector<knapsack::Item> items;
  for (int t = 0; t < std::ssize(plan.tables); ++t)
    items.push_back(list_options(plan, t, curves.by_table[t], batches, budget, settings[t]));
  const std::vector<std::size_t> chosen = knapsack::solve(items, plan.ranks, budget.bytes);
  double expected_bytes = 0;
  for (std::size_t t = 0; t < chosen.size(); ++t) {
    apply(settings[t][chosen[t]], plan.tables[t]);
    expected_bytes += items[t].options[chosen[t]].cost;
  }
  return {plan, expected_bytes};
}

std::optional<ShardingPlan> choose_single_load_factor(ShardingPlan plan, const Budget& budget) {
  // One share cannot suit both rows and a space of ids.
  if (std::ranges::any_of(plan.tables, &TableSpec::is_virtual, &ShardedTable::spec))
    return std::nullopt;
  plan.grouping = ShardingPlan::Grouping::as_torchrec;
  for (int step = 0; step < 64 * kStepsPerOctave; ++step) {
    for (ShardedTable& table : plan.tables) apply({Placement::cached, load_factor_at(step)}, table);
    if (most_hbm_bytes(plan, budget.optimizer) <= budget.bytes) return plan;
  }
  return std::nullopt;
}

}  // namespace embsim
