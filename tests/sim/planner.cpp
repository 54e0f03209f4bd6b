#include <cmath>

#include "core/base/fields.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "core/portable/random.h"
#include "embsim/plan.h"
#include "embsim/replay.h"
#include "sim/costs/hardware.h"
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

/// Options for a host link so slow that even small batches gain by a cache.
PlanOptions on_slow_link(const Scratch& scratch, PlanOptions options) {
  Hardware hardware = load_hardware("h100");
  hardware.link_gb_s = 0.02;
  options.simulation.hardware = scratch.write("slow.toml", to_toml(hardware));
  return options;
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
  const PlanResult result =
      plan(trace, on_slow_link(scratch, {.budget = 12 * kMiB, .output = scratch / "plan.toml"}));
  CHECK((result.bytes <= 12 * kMiB && result.bytes > 11 * kMiB));
  CHECK((result.tables[0].cache_load_factor >= 0.05 && result.tables[0].cache_load_factor < 0.2));
  CHECK(result.tables[1].placement == Placement::device);
  const PlanTrial& chosen = result.trials.at(result.chosen);
  CHECK(chosen.step_us < result.trials.at(2).step_us);
  CHECK((result.trials.at(2).name == "single_load_factor" && result.trials.at(2).fits));
  CHECK(
      replay(trace, {.sharding = {.file = scratch / "plan.toml"}, .explain = true}).results.at(0) ==
      chosen.replay);
  CHECK_ERROR(plan(trace, {.budget = 1000}), "one rank needs 234 KiB");
}

TEST_CASE("a plan's file keeps its optimizer and its prefetch", "[plan]") {
  TraceReader trace = unlike_tables();
  const Scratch scratch;
  const PlanResult result = plan(trace, on_slow_link(scratch, {.budget = kMiB,
                                                               .optimizer = OptimizerType::adam,
                                                               .prefetch_pipeline = true,
                                                               .output = scratch / "plan.toml"}));
  CHECK(result.tables[0].placement == Placement::cached);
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

TEST_CASE("busy tables get ranks of their own", "[plan]") {
  TraceReader uneven = four_tables([](int table, int /*batch*/) { return table % 2 == 0; });
  const PlanResult spread =
      plan(uneven, {.budget = 600'000, .sharding = {2, Sharding::table_wise}});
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
  const Scratch scratch;
  const auto with = [&](std::int64_t budget, OptimizerType optimizer) {
    return plan(trace, on_slow_link(scratch, {budget, optimizer})).tables.at(0);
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

double step_of(TraceReader& trace, const ShardingOptions& sharding, PipelineOptions options = {}) {
  options.schedules = {"sparse-dist"};
  options.sharding = sharding;
  return pipeline(trace, options).results.at(0).step_us;
}

TraceReader small_mlperf() {
  return generated({.preset = "mlperf-dlrm-v2", .batch_size = 2048, .batches = 2, .zipf = 1.05});
}

TEST_CASE("a plan's step is pipeline's for its file, and beats every single sharding", "[plan]") {
  TraceReader trace = small_mlperf();
  const Scratch scratch;
  const ShardingOptions machines{.ranks = 8, .ranks_per_host = 4, .comm_dtype = {CommDtype::fp16}};
  const PipelineOptions simulation{.hardware = "a100-40gb",
                                   .stage_us = {{"forward", 100}, {"backward", 200}},
                                   .network_gb_s = 2};
  const PlanResult result = plan(
      trace, {.sharding = machines, .output = scratch / "plan.toml", .simulation = simulation});
  CHECK(result.step_us == step_of(trace, {.file = scratch / "plan.toml"}, simulation));
  CHECK((result.bytes <= result.budget && result.budget < 34 * kMiB << 10));
  CHECK((result.trials.size() > 2 && result.trials.back().name == "runner_up"));
  for (const Sharding sharding : {Sharding::table_wise, Sharding::row_wise, Sharding::column_wise,
                                  Sharding::table_row_wise, Sharding::grid}) {
    ShardingOptions same = machines;
    same.sharding = sharding;
    const PlanResult fixed = plan(trace, {.sharding = same, .simulation = simulation});
    CHECK(std::ranges::count(fixed.tables, sharding, &TablePlan::sharding) == 26);
    CHECK(result.step_us < fixed.step_us);
  }
}

TEST_CASE("the search finds the best of all plans of a small job", "[plan]") {
  TraceReader drawn = generated(
      {.tables = 3, .rows = 1000, .pooling = GENERATE(1, 30), .batch_size = 8192, .batches = 1});
  TraceReader trace = with_tables(drawn, [](std::vector<TableSpec>& tables) {
    tables[1].rows = 200'000;
    tables[2].dim = 512;
  });
  constexpr auto kWays =
      std::to_array({"sharding = 'tw'\nranks = [0]", "sharding = 'tw'\nranks = [1]",
                     "sharding = 'rw'", "sharding = 'cw'", "sharding = 'dp'"});
  double least_us = INFINITY;
  for (std::size_t number = 0; number < 125; ++number) {
    std::string text = "ranks = 2\n";
    for (std::size_t t = 0, rest = number; t < 3; ++t, rest /= 5)
      text +=
          fmt::format("[[table]]\nname = 't{}'\nplacement = 'device'\n{}\n", t, kWays[rest % 5]);
    least_us = std::min(least_us, step_of(trace, {.contents = text}, {.steps = 4}));
  }
  CHECK(plan(trace, {.sharding = {2}, .simulation = {.steps = 4}}).step_us < 1.005 * least_us);
}

TEST_CASE("a plan keeps what a file names, and is never slower than today's", "[plan]") {
  TraceReader trace = small_mlperf();
  const std::string text =
      "ranks = 4\n[[table]]\nname = 't20'\nranks = [3]\n[[table]]\nname = 't5'\nsharding = 'rw'";
  const PlanResult kept = plan(trace, {.sharding = {.contents = text}});
  CHECK((kept.tables[20].ranks == std::vector{3} && kept.tables[5].sharding == Sharding::row_wise));

  const PlanResult free = plan(trace, {.baseline = {.contents = text}});
  CHECK((free.ranks == 4 && free.trials.back().name == "baseline"));
  CHECK(free.trials.back().step_us == step_of(trace, {.contents = text}));
  CHECK((free.step_us < kept.step_us && kept.step_us < free.trials.back().step_us));
}

TEST_CASE("today's plan wins only if it keeps what is fixed, and its tables stay on SSD",
          "[plan]") {
  TraceReader trace =
      generated({.tables = 1, .rows = 5'000'000'000, .batch_size = 64, .batches = 2});
  const std::string on_ssd =
      "ranks = 2\n[[table]]\nname = 't0'\nstore = 'rocksdb'\nmax_l1_cache_size = 64";
  const PlanResult result =
      plan(trace, {.sharding = {.sharding = Sharding::row_wise}, .baseline = {.contents = on_ssd}});
  CHECK((result.trials.back().fits && result.trials.at(result.chosen).name != "baseline"));
  CHECK((result.tables[0].sharding == Sharding::row_wise &&
         result.tables[0].compute_kernel == "key_value"));
  CHECK(result.dram_bytes == 0);
}

TEST_CASE("no trial that exceeds DRAM wins, and the trials' replays follow the postprocs",
          "[plan]") {
  TraceReader trace = unlike_tables();
  const Scratch scratch;
  PlanOptions options =
      on_slow_link(scratch, {.budget = 12 * kMiB, .simulation = {.dram = 25 * kMiB}});
  const PlanResult whole = plan(trace, options);
  CHECK(std::ranges::count(whole.trials, "single_load_factor", &PlanTrial::name) == 0);
  options.simulation.postprocs = {"truncate=50"};
  CHECK(plan(trace, options).trials.at(0).replay.lookups < whole.trials.at(0).replay.lookups / 2);
}

TEST_CASE("rows within one host are exchanged faster than rows across two", "[plan]") {
  TraceReader trace = generated({.tables = 1, .batch_size = 16384, .batches = 1});
  const auto step_on = [&](const char* ranks) {
    return step_of(
        trace,
        {.contents = fmt::format("ranks = 8\nranks_per_host = 4\n[[table]]\nname = 't0'\nsharding "
                                 "= 'rw'\nplacement = 'device'\nranks = {}",
                                 ranks)},
        {.dense_parameters = 0, .steps = 4, .network_gb_s = 1});
  };
  CHECK(step_on("[0, 1, 2, 3]") < 0.9 * step_on("[0, 1, 4, 5]"));
}

TEST_CASE("a plan gives each table only a sharding that TorchRec has for it", "[plan]") {
  TraceReader drawn = generated({.tables = 3, .rows = 100, .batch_size = 4096, .batches = 1});
  TraceReader trace = with_tables(drawn, [](std::vector<TableSpec>& tables) {
    tables[0].module = Module::mch;
    tables[1].pooling = Pooling::none;
  });
  const PlanResult result = plan(trace, {.sharding = {.ranks = 4, .ranks_per_host = 2}});
  CHECK(result.tables[0].sharding == Sharding::row_wise);
  CHECK(result.tables[1].sharding == Sharding::data_parallel);
  for (const std::string& warning : result.warnings) CHECK(!contains(warning, "TorchRec"));
}

TEST_CASE("dense tables go to the SSD only if they fit nowhere else", "[plan][offloading]") {
  TraceReader trace = generated({.tables = 2, .rows = 4'000'000, .batch_size = 64, .batches = 2});
  const auto within = [&](std::int64_t dram_mib, std::optional<std::int64_t> ssd = {}) {
    return plan(trace,
                {.budget = 1500 * kMiB, .simulation = {.dram = dram_mib * kMiB, .ssd = ssd}});
  };
  const auto count = [](const PlanResult& result, Store store) {
    return std::ranges::count(result.tables, store, &TablePlan::store);
  };
  CHECK(within(4000).ssd_bytes == 0);
  // The tables' 3,906 MiB would fit in HBM and DRAM together, but neither fits in HBM.
  const PlanResult cached = within(3800);
  CHECK((count(cached, Store::dram_ssd) == 1 && cached.ssd_bytes == 4'000'000L * 560));
  CHECK(cached.dram_bytes == 4'000'000L * 512 + 1024 * kMiB);
  CHECK(contains(cached.fused_params, "[\"key_value\"]"));
  CHECK(contains(cached.fused_params, ", l2_cache_size=1)"));
  CHECK(count(within(2500), Store::rocksdb) == 1);
  CHECK(count(within(1000), Store::rocksdb) == 2);
  CHECK_ERROR(within(1000, kMiB), "ssd: 1.00 MiB on each host is too little");
}

TEST_CASE("a virtual table's DRAM follows from its ids, and its tiers survive the plan's file",
          "[plan][offloading]") {
  TraceReader trace =
      generated({.tables = 1, .rows = 1L << 40, .pooling = 1, .batch_size = 1000, .batches = 6});
  const Scratch scratch;
  PlanOptions options{
      .budget = 64 * kMiB,
      .sharding = {.ranks = 2},
      .simulation = {.dram = 10'000 * kMiB, .module = Module::kv, .keep_batches = 1000}};
  const PlanResult small = plan(trace, options);
  CHECK(small.tables.at(0).compute_kernel == "dram_virtual_table");
  CHECK(small.dram_bytes == Approx(1000.0 * 1000 * 560).epsilon(0.1));

  options.simulation.keep_batches = 1'000'000;
  options.output = scratch / "plan.toml";
  const PlanResult large = plan(trace, options);
  const TablePlan& table = large.tables.at(0);
  CHECK((table.compute_kernel == "ssd_virtual_table" && table.l2_cache_size == 4));
  CHECK(large.dram_bytes == 8192 * kMiB);
  PipelineOptions again = options.simulation;
  again.schedules = {"sparse-dist"};
  again.module.reset();  // The plan names it.
  for (const ShardingOptions& sharding :
       {ShardingOptions{.file = options.output}, {.contents = dump(Value::of(large))}}) {
    again.sharding = sharding;
    const ScheduleResult step = pipeline(trace, again).results.at(0);
    CHECK((step.step_us == large.step_us && step.tiers.size() == 3));
    CHECK(step.tiers.back().stored_bytes == large.ssd_bytes);
  }
  options.simulation.store = Store::dram;
  CHECK_ERROR(plan(trace, options), "fewer `keep_batches`");
}

TEST_CASE("key-value tables share one store if that is faster, and their cache counts once",
          "[plan][offloading]") {
  TraceReader trace =
      generated({.tables = 2, .rows = 1L << 40, .pooling = 1, .batch_size = 100, .batches = 6});
  // Each table takes 534 MiB, so DRAM has room for one.
  PlanOptions options{
      .budget = 64 * kMiB,
      .simulation = {.dram = 800 * kMiB, .module = Module::kv, .keep_batches = 10'000}};
  const PlanResult result = plan(trace, options);
  const TablePlan& second = result.tables.at(1);
  CHECK((second.store == Store::rocksdb && second.shares_with == "t0" && second.bytes == 0));
  CHECK(result.tables.at(0).bytes == result.bytes);
  CHECK(contains(result.trials.back().summary, "1 on SSD"));
  CHECK(result.step_us < result.trials.back().step_us);

  const Scratch scratch;
  options.simulation.ssd = 800 * kMiB;
  options.output = scratch / "plan.toml";
  CHECK(std::ranges::count(plan(trace, options).tables, Store::dram, &TablePlan::store) == 1);
  CHECK(contains(read_file(options.output), "store = \"dram\""));
}

TEST_CASE("today's plan is not changed by the module or the store that is asked for",
          "[plan][offloading]") {
  TraceReader trace = generated({.tables = 1, .rows = 100'000, .batch_size = 64, .batches = 2});
  const std::string today = "ranks = 2\n[[table]]\nname = 't0'\nplacement = 'device'";
  const auto with = [&](const PipelineOptions& simulation) {
    const PlanResult result = plan(
        trace, {.budget = 100 * kMiB, .simulation = simulation, .baseline = {.contents = today}});
    const PlanTrial& baseline = result.trials.back();
    CHECK((baseline.summary == "1 tw" && baseline.fits));
    CHECK(baseline.step_us == step_of(trace, {.contents = today}));
    CHECK(baseline.step_us < result.step_us);
    return result.tables.at(0);
  };
  const TablePlan grown = with({.module = Module::kv});
  CHECK((grown.sharding == Sharding::row_wise && grown.module == Module::kv));
  CHECK(with({.store = Store::rocksdb}).compute_kernel == "key_value");
}

TEST_CASE("a store is given only to the tables that TorchRec has it for", "[plan][offloading]") {
  TraceReader drawn = generated({.tables = 5, .rows = 1000, .batch_size = 64, .batches = 2});
  TraceReader trace = with_tables(drawn, [](std::vector<TableSpec>& tables) {
    tables[1].dim = tables[4].dim = 6;
    tables[2].module = Module::hash;
    tables[3].dtype = DType::bf16;
    tables[4].module = Module::kv;
  });
  const PlanResult result =
      plan(trace, {.budget = 100 * kMiB, .simulation = {.store = Store::rocksdb}});
  for (int t = 0; t < 5; ++t) {
    CHECK(result.tables[t].store.has_value() == (t == 0 || t == 4));
    CHECK(contains(joined(result.warnings), in_quotes(result.tables[t].name)) == (t > 0));
  }
  CHECK(contains(result.warnings.back(), "not a multiple of 4 wide"));
}

TEST_CASE("a table that one host's SSDs cannot hold is spread over two", "[plan][offloading]") {
  TraceReader drawn = generated(
      {.tables = 2, .rows = 1000, .pooling = 1, .dim = 32, .batch_size = 64, .batches = 2});
  TraceReader trace =
      with_tables(drawn, [](std::vector<TableSpec>& tables) { tables[0].rows = 4'000'000; });
  // On so slow a network, whole tables would be fastest.
  const auto within = [&](std::int64_t ssd_mib) {
    return plan(
        trace,
        {.budget = 64 * kMiB,
         .sharding = {.ranks = 2, .ranks_per_host = 1},
         .simulation = {.network_gb_s = 0.001, .store = Store::rocksdb, .ssd = ssd_mib * kMiB}});
  };
  CHECK(within(1000).ssd_bytes == 4'000'000L * 176);
  CHECK(within(500).tables.at(0).sharding == Sharding::row_wise);
  CHECK_ERROR(within(300), "ssd: 300 MiB on each host is too little");
}

TEST_CASE("a trial replays each cache with the policy that its step is costed with",
          "[plan][offloading]") {
  TraceReader drawn = generated(
      {.tables = 2, .rows = 100'000, .pooling = 10, .batch_size = 512, .batches = 8, .zipf = 0.8});
  TraceReader trace =
      with_tables(drawn, [](std::vector<TableSpec>& tables) { tables[0].module = Module::kv; });
  const std::string today =
      "[[table]]\nname = 't0'\nmax_l1_cache_size = 1\n[[table]]\nname = 't1'\nload_factor = 0.02";
  const CacheResult trial =
      plan(trace, {.budget = 8 * kMiB, .baseline = {.contents = today}}).trials.back().replay;
  ReplayOptions options{.policies = {"kv", "fbgemm-lru"}, .sharding = {.contents = today}};
  options.explain = true;
  const std::vector<CacheResult> replayed = replay(trace, options).results;
  for (const int t : {0, 1}) {
    CHECK(trial.tables.at(t).misses == replayed.at(t).tables.at(t).misses);
    CHECK(trial.tables.at(t).misses != replayed.at(1 - t).tables.at(t).misses);
  }
}

TEST_CASE("plans stay within HBM and DRAM, and one that does not is refused", "[plan]") {
  TraceReader trace = generated({.tables = 2, .rows = 4'000'000, .batch_size = 64, .batches = 2});
  constexpr std::int64_t kGiB = kMiB << 10;
  const auto within = [&](std::int64_t hbm, std::int64_t dram) {
    return plan(trace, {.simulation = {.hbm = hbm, .dram = dram, .ssd = 0}});
  };
  const PlanResult one_each = within(3 * kGiB, 2 * kGiB);
  CHECK((one_each.dram_bytes == 4'000'000L * 512 && one_each.bytes > 4'000'000L * 512));
  CHECK_ERROR(within(2 * kGiB, 2 * kGiB), "dram: 2.00 GiB on each host is too little");
  CHECK_ERROR(plan(trace, {.budget = 100 * kGiB, .simulation = {.hardware = "a100"}}),
              "more than the 79.0 GiB");
  CHECK(plan(trace, {.budget = 100 * kGiB}).dram_bytes == 0);

  CHECK_ERROR(pipeline(trace, {.hbm = kGiB / 2}), "the plan does not fit: rank 0 needs");
  CHECK_ERROR(pipeline(trace, {.dram = kGiB}), "host 0 needs 3.81 GiB of DRAM");
  CHECK(contains(pipeline(trace, {.schedules = {"base"}, .load_factor = 30}).warnings.at(0),
                 "would not fit on h100"));
  CHECK(contains(pipeline(trace, {.schedules = {"base"}, .hbm = kGiB}).warnings.at(0),
                 "leaves little"));
}

}  // namespace
}  // namespace embsim::test
