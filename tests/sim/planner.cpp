#include <cmath>

#include "core/base/text.h"
#include "core/portable/random.h"
#include "embsim/plan.h"
#include "embsim/replay.h"
#include "sim/planner/knapsack.h"
#include "tests/sim/traces.h"

namespace embsim::test {
namespace {

constexpr std::int64_t kMiB = 1 << 20;

TEST_CASE("the knapsack is close to the best of all choices, and always fits", "[plan]") {
  Random random(0);
  double excess = 0;
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<knapsack::Item> items(4);
    for (knapsack::Item& item : items) {
      item.sacks =
          random.chance(0.3) ? std::vector{0, 1} : std::vector{static_cast<int>(random.below(2))};
      double weight = 0;
      double cost = 100 * random.uniform();
      for (int option = 0; option < 6; ++option,
               weight += static_cast<double>(random.between(1, 9)),
               cost *= 0.5 + random.uniform() / 2) {
        item.options.push_back({std::vector(item.sacks.size(), weight), cost});
      }
    }
    const auto cost_of = [&](const std::vector<std::size_t>& chosen) {
      std::array<double, 2> loads{};
      double cost = 0;
      for (std::size_t i = 0; i < 4; ++i) {
        for (const int sack : items[i].sacks) loads[sack] += items[i].options[chosen[i]].weights[0];
        cost += items[i].options[chosen[i]].cost;
      }
      return std::max(loads[0], loads[1]) <= 30 ? cost : INFINITY;
    };
    double best = INFINITY;
    for (std::size_t n = 0; n < 1296; ++n)
      best = std::min(best, cost_of({n % 6, n / 6 % 6, n / 36 % 6, n / 216}));
    excess += cost_of(knapsack::solve(items, 2, 30)) / best - 1;
  }
  CHECK(excess / 200 < 0.02);
}

/// Three tables of 20,000 rows of 512 bytes: one with 1,000 hot rows, one uniform, and one hardly
/// used.
TraceReader unlike_tables() {
  Random random(0);
  std::vector<TraceBatch> batches(200,
                                  {1, {BatchShape::fixed(3, 1), Ids(601), {0, 500, 600, 601}}});
  for (TraceBatch& batch : batches) {
    for (std::size_t i = 0; i < 601; ++i)
      batch.sparse.indices[i] = random.below(i < 500 ? 1000 : 20'000);
  }
  return trace_of({.tables = {{"hot", 20'000}, {"flat", 20'000}, {"idle", 20'000}},
                   .features = {{"a", 0}, {"b", 1}, {"c", 2}}},
                  batches);
}

TEST_CASE("a plan fits its budget, spends it where it pays, and replays from its file", "[plan]") {
  TraceReader trace = unlike_tables();
  const Scratch scratch;
  const PlanResult result = plan(trace, {.budget = 12 * kMiB, .output = scratch / "plan.toml"});
  CHECK((result.bytes <= 12 * kMiB && result.bytes > 11 * kMiB));
  CHECK((result.tables[0].cache_load_factor >= 0.05 && result.tables[0].cache_load_factor < 0.2));
  CHECK(result.tables[1].placement == Placement::device);
  const PlanTrial& chosen = result.trials.at(result.chosen);
  CHECK(chosen.step_us < result.trials.at(2).step_us);
  CHECK((result.trials.at(2).name == "single_load_factor" && result.trials.at(2).fits));
  CHECK(
      replay(trace, {.sharding = {.file = scratch / "plan.toml"}, .explain = true}).results.at(0) ==
      chosen.replay);
  CHECK_ERROR(plan(trace, {.budget = 1000}), "row-wise state alone needs 234 KiB");
}

TEST_CASE("a plan's file keeps its optimizer and its prefetch", "[plan]") {
  TraceReader trace = unlike_tables();
  const Scratch scratch;
  const PlanResult result = plan(trace, {.budget = kMiB,
                                         .optimizer = OptimizerType::adam,
                                         .prefetch_pipeline = true,
                                         .output = scratch / "plan.toml"});
  CHECK(
      replay(trace, {.sharding = {.file = scratch / "plan.toml"}, .explain = true}).results.at(0) ==
      result.trials.at(result.chosen).replay);
  CHECK(contains(
      plan(trace, {.budget = kMiB, .sharding = {.file = scratch / "plan.toml"}}).warnings.at(0),
      "are chosen anew"));
}

/// Four tables of 1,000 rows of 512 bytes. `is_busy(table, batch)` gives a table 200 lookups, not
/// none.
template <class IsBusy>
TraceReader four_tables(const IsBusy& is_busy) {
  Random random(0);
  std::vector<TraceBatch> batches(200, {1, {BatchShape::fixed(4, 1)}});
  for (int b = 0; b < 200; ++b) {
    JaggedBatch& sparse = batches[b].sparse;
    for (int t = 0; t < 4; ++t) {
      for (int i = 0; is_busy(t, b) && i < 200; ++i) sparse.indices.push_back(random.below(1000));
      sparse.offsets.push_back(std::ssize(sparse.indices));
    }
  }
  return trace_of({.tables = {{"a", 1000}, {"b", 1000}, {"c", 1000}, {"d", 1000}},
                   .features = {{"a", 0}, {"b", 1}, {"c", 2}, {"d", 3}}},
                  batches);
}

TEST_CASE("tables that take turns share one cache, and busy ones get ranks of their own",
          "[plan]") {
  TraceReader turns = four_tables([](int table, int batch) { return table == batch / 50; });
  const PlanResult shared = plan(turns, {.budget = 700'000});
  CHECK(shared.trials.at(shared.chosen).name == "single_load_factor");
  CHECK(shared.tables[0].cache_load_factor == shared.tables[3].cache_load_factor);

  TraceReader uneven = four_tables([](int table, int /*batch*/) { return table % 2 == 0; });
  const PlanResult spread = plan(uneven, {.budget = 600'000, .sharding = {2}});
  CHECK(spread.trials.at(spread.chosen).replay.link_bytes() == 0);
}

TEST_CASE("a plan counts FBGEMM's overheads and the optimizer's state", "[plan]") {
  TraceReader trace = generated({.tables = 1,
                                 .rows = 100'000,
                                 .pooling = 4,
                                 .dim = 16,
                                 .batch_size = 256,
                                 .batches = 50,
                                 .zipf = 0.9});
  const auto with = [&](std::int64_t budget, OptimizerType optimizer) {
    return plan(trace, {budget, optimizer}).tables.at(0);
  };
  CHECK(with(kMiB << 10, OptimizerType::exact_sgd).bytes == 6'400'000);
  CHECK(with(kMiB << 10, OptimizerType::adam).bytes == 3L * 6'400'000);
  const TablePlan cached = with(2 * kMiB, OptimizerType::partial_row_wise_adam);
  CHECK(cached.bytes ==
        100'000L * (4 + 4) + 32 * cache_sets_for(100'000, cached.cache_load_factor) * (64 + 16));
  CHECK(with(399'999, OptimizerType::exact_sgd).placement == Placement::host);
}

TEST_CASE("MLPerf's tables on 8 ranks with 20 GiB each need no cache", "[plan]") {
  TraceReader trace =
      generated({.preset = "mlperf-dlrm-v2", .batch_size = 64, .batches = 4, .zipf = 1.05});
  const PlanOptions options{.budget = 20 * kMiB << 10,
                            .sharding = {8, static_cast<Sharding>(GENERATE(0, 1, 2))}};
  const PlanResult result = plan(trace, options);
  for (const TablePlan& table : result.tables) CHECK(table.placement == Placement::device);
  CHECK(result.trials.at(0).replay.link_bytes() == 0);
}

}  // namespace
}  // namespace embsim::test
