#include <absl/strings/str_replace.h>

#include "core/base/fields.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "embsim/pipeline.h"
#include "embsim/plan.h"
#include "runtime/sharding/plan_file.h"
#include "runtime/sharding/torchrec_plan.h"
#include "tests/sim/traces.h"

// tests/python/test_torchrec_plans.py exchanges plans with the `torchrec` wheel itself.

namespace embsim::test {
namespace {

using enum Sharding;

TableSpec virtual_table(const std::string& name) {
  return {.name = name, .rows = 6L << 40, .dim = 16, .module = Module::kv, .buckets = 6};
}

/// The tables of data/plan_v2.toml.
std::vector<TableSpec> one_of_each() {
  std::vector<TableSpec> tables{virtual_table("virtual")};
  for (const std::string_view name : kNames<Sharding>)
    tables.insert(tables.end() - 1, {std::string(name), 10, 16});
  return tables;
}

ShardingPlan plan_of(const std::string& text, ShardingOptions options = {},
                     const std::vector<TableSpec>& tables = {{"t", 10, 16}}) {
  options.contents = text;
  return make_sharding_plan(tables, options, false);
}

/// The rank, first row, first column, height and width of each shard.
Ids boxes_of(const ShardingPlan& plan, int table) {
  Ids all;
  for (const Shard& shard : plan.shards_of(table))
    all.insert(all.end(), {shard.rank, shard.first_row, shard.first_column, shard.rows, shard.dim});
  return all;
}

/// A TorchRec plan of the table "t", in the short spelling.
std::string brief(const std::string& type, const std::string& ranks, const std::string& shards,
                  const std::string& kernel = "fused") {
  return fmt::format(R"({{"t": {{"type": "{}", "kernel": "{}", "ranks": {}, "shards": {}}}}})",
                     type, kernel, ranks, shards);
}

constexpr const char* kWhole = "[[[0, 0], [10, 16]]]";
constexpr const char* kTwoBlocks = "[[[0, 0], [5, 16]], [[5, 0], [5, 16]]]";

TEST_CASE("a plan of version 2 is read whole, and written as it was", "[plan files]") {
  const std::filesystem::path file = source_file("data/plan_v2.toml");
  const ShardingPlan plan = make_sharding_plan(one_of_each(), {.file = file}, false);
  CHECK(to_plan_file(plan) == read_file(file));
  CHECK(boxes_of(plan, 0) == Ids{3, 0, 0, 10, 16});
  CHECK(boxes_of(plan, 1) == Ids{0, 0, 0, 4, 16, 2, 4, 0, 5, 16, 3, 9, 0, 1, 16});
  CHECK(boxes_of(plan, 2) == Ids{2, 0, 0, 10, 4, 0, 0, 4, 10, 12});
  CHECK(plan.shards_of(3).size() == 4);
  CHECK(boxes_of(plan, 4) == Ids{2, 0, 0, 5, 16, 3, 5, 0, 5, 16});
  CHECK(boxes_of(plan, 5) == Ids{1, 0, 0, 10, 8, 0, 0, 8, 10, 8});
  CHECK(boxes_of(plan, 6) == Ids{2, 0, 0, 5, 8, 3, 5, 0, 5, 8, 0, 0, 8, 5, 8, 1, 5, 8, 5, 8});
  CHECK(plan.shards_of(7).at(2).first_row == 4L << 40);
  CHECK(compute_kernel_of(plan.tables[7]) == "ssd_virtual_table");
  for (const ShardedTable& table : plan.tables)
    CHECK(torchrec_objection(plan, table).empty() == (table.spec.name != "rw"));
}

TEST_CASE("a table's entry that does not suit its sharding is refused", "[plan files]") {
  const auto [entry, complaint] = GENERATE(table<std::string, std::string>({
      {"sharding = 'diagonal'", "grid"},
      {"sharding = 'rw'\nranks = [0, 0]", "names a rank twice"},
      {"sharding = 'dp'\nranks = [0, 1]", "does not name each of the 4 ranks once"},
      {"sharding = 'dp'\nplacement = 'cached'", "lies in HBM"},
      {"sharding = 'twrw'\nranks = [1, 2]", "is not all the ranks of one host"},
      {"sharding = 'twcw'\nranks = [1, 2]", "names ranks of several hosts"},
      {"sharding = 'grid'\nranks = [0, 1, 2]", "a host for each slice"},
      {"row_sizes = [10]", "is not split by rows"},
      {"sharding = 'rw'\nrow_sizes = [5, 5]", "has 2 sizes, but the rows are split over 4 ranks"},
      {"sharding = 'twrw'\nrow_sizes = [5, 4]", "adds up to 9, but the table has 10 rows"},
      {"column_sizes = [16]", "is not split by columns"},
      {"sharding = 'cw'\nranks = [0]\ncolumn_sizes = [8, 8]", "there are ranks for 1"},
      {"sharding = 'twcw'\ncolumn_sizes = [8, 4, 4]", "there are ranks for 2"},
      {"placement = 'host'\nstore = 'dram'", "its table is not cached"},
      {"store = 'resident'", "is not dram, rocksdb or dram_ssd"},
      {"max_l1_cache_size = 4", "is not virtual and has no store"},
      {"[[table]]\nname = 't'", "names a table again"},
  }));
  const std::string text = "ranks = 4\nranks_per_host = 2\n[[table]]\nname = 't'\n" + entry;
  CHECK_ERROR(plan_of(text), complaint);
}

TEST_CASE("a plan's hosts and types must be possible, and agree with the options", "[plan files]") {
  const std::string table = "\n[[table]]\nname = 't'";
  CHECK_ERROR(plan_of("ranks = 4\nranks_per_host = 2" + table, {.ranks_per_host = 4}),
              "is 2, but there are 4");
  CHECK(plan_of("ranks = 4\nranks_per_host = 8" + table, {.ranks_per_host = 4}).hosts() == 1);
  CHECK_ERROR(plan_of("comm_dtype = ['fp8', 'fp8', 'fp8']" + table), "has 3 types");
  CHECK(plan_of("comm_dtype = 'bf16'" + table).comm.backward == CommDtype::bf16);
}

TEST_CASE("TorchRec's plan gives the ranks and the hosts", "[plan files]") {
  const auto job = [](const std::string& text, const ShardingOptions& options = {}) {
    const ShardingPlan plan = plan_of(text, options);
    return std::vector{plan.ranks, plan.ranks_per_host};
  };
  const auto placed = [](int rank, int gpu) {
    return fmt::format(R"({{"plan": {{"a.b": {{"t": {{
        "sharding_type": "table_wise", "compute_kernel": "fused", "ranks": [{0}], "shards": [
          {{"shard_offsets": [0, 0], "shard_sizes": [10, 16], "placement": "rank:{0}/cuda:{1}"}}
        ]}}}}}}}})",
                       rank, gpu);
  };
  CHECK(job(brief("row_wise", "[0, 1]", kTwoBlocks)) == std::vector{2, 2});
  CHECK(job(brief("table_row_wise", "[2, 3]", kTwoBlocks)) == std::vector{4, 2});
  CHECK(job(brief("table_row_wise", "[0, 1]", kTwoBlocks), {.ranks = 6}) == std::vector{6, 2});
  CHECK(job(placed(9, 1)) == std::vector{16, 8});
  CHECK(job(placed(6, 2)) == std::vector{8, 4});
  CHECK(job(placed(6, 2), {.ranks_per_host = 7}) == std::vector{7, 7});
}

TEST_CASE("TorchRec's kernels give placements, and its uneven shards sizes", "[plan files]") {
  for (const char* kernel : {"fused", "fused_uvm", "fused_uvm_caching", "key_value"})
    CHECK(compute_kernel_of(plan_of(brief("table_wise", "[0]", kWhole, kernel)).tables[0]) ==
          kernel);
  CHECK(plan_of(brief("table_wise", "[0]", kWhole, "dense")).tables[0].spec.placement ==
        Placement::device);
  CHECK(plan_of(brief("row_wise", "[0, 1]", kTwoBlocks)).tables[0].row_sizes.empty());
  CHECK(boxes_of(plan_of(brief("row_wise", "[0, 1]", "[[[0, 0], [7, 16]], [[7, 0], [3, 16]]]")),
                 0) == Ids{0, 0, 0, 7, 16, 1, 7, 0, 3, 16});
  CHECK(boxes_of(plan_of(brief("column_wise", "[1, 1]", "[[[0, 0], [10, 4]], [[0, 4], [10, 12]]]")),
                 0) == Ids{1, 0, 0, 10, 4, 1, 0, 4, 10, 12});
}

TEST_CASE("a TorchRec plan for other tables or another job is refused", "[plan files]") {
  const std::string whole = brief("table_wise", "[0]", kWhole);
  CHECK_ERROR(plan_of(whole, {}, {{"u", 10, 16}}), "there is no table \"t\"");
  CHECK_ERROR(plan_of(whole, {}, {{"t", 10, 16}, {"u", 10, 16}}), "has no table \"u\"");
  CHECK_ERROR(plan_of(whole, {}, {{"t", 11, 16}}), "for 10 x 16, but the table \"t\" is 11 x 16");
  CHECK_ERROR(plan_of(whole, {}, {{"t", 10, 8}}), "is 10 x 8");
  CHECK_ERROR(plan_of(fmt::format(R"({{"a": {0}, "b": {0}}})", whole)), "names a table again");
  CHECK_ERROR(plan_of(brief("table_wise", "[0]", kWhole, "customized_kernel")), "fused_uvm");
  CHECK_ERROR(plan_of(brief("table_wise", "[0]", "[[0, 0]]")), "is not a list");
  CHECK_ERROR(plan_of(brief("table_wise", "[0]", "[[[0], [10]]]")), "a height and a width");
  CHECK_ERROR(plan_of(brief("row_wise", "[0]", kTwoBlocks)), "has 2 shards and 1 rank");
  CHECK_ERROR(plan_of(brief("column_wise", "[0, 1]", kTwoBlocks)), "as column_wise does");
  CHECK_ERROR(plan_of(brief("row_wise", "[0, 1]", "[[[0, 0], [4, 16]], [[5, 0], [5, 16]]]")),
              "do not cover");
  CHECK_ERROR(plan_of(brief("row_wise", "[0, 1]", kTwoBlocks), {.ranks = 4}),
              "spans a job of 2 ranks, but there are 4");
  CHECK_ERROR(plan_of(brief("grid_shard", "[0, 1]", kTwoBlocks), {.ranks_per_host = 1}),
              "is for hosts of 2 ranks");
}

TEST_CASE("key-value tables with equal settings share a cache of whole MiB", "[plan files]") {
  const auto cache_rows = [](const ShardingPlan& plan) {
    Ids all;
    for (const Tbe& tbe : plan.tbes())
      all.push_back(plan.cache_rows_of(tbe, std::ssize(tbe.shards) * tbe.shards[0].rows));
    return all;
  };
  const auto with = [](const std::string& first, const std::string& second) {
    return plan_of(
        fmt::format("[[table]]\nname = 'a'\n{}\n[[table]]\nname = 'b'\n{}", first, second), {},
        {virtual_table("a"), virtual_table("b")});
  };
  constexpr std::int64_t kRowsInMib = (1 << 20) / 64;
  CHECK(cache_rows(with("max_l1_cache_size = 3", "max_l1_cache_size = 3")) == Ids{3 * kRowsInMib});
  CHECK(cache_rows(with("max_l1_cache_size = 3", "max_l1_cache_size = 1")) ==
        Ids{3 * kRowsInMib, kRowsInMib});
  ShardingPlan plan = with("load_factor = 1e-8", "load_factor = 2e-8");  // Together 12.08 MiB.
  size_key_value_caches(plan);
  CHECK((plan.tables[0].max_l1_cache_size == 12 && plan.tables[1].max_l1_cache_size == 12));
  CHECK(cache_rows(plan) == Ids{12 * kRowsInMib});
}

TEST_CASE("a plan's text tells its format, whatever its name or byte order mark", "[plan files]") {
  const Scratch folder;
  for (const std::string text :
       {"ranks = 3\n[[table]]\nname = 't'", R"({"ranks": 3, "table": [{"name": "t"}]})"}) {
    for (const char* mark : {"", "\xEF\xBB\xBF"})
      CHECK(plan_of("", {.file = folder.write("plan.json", mark + text)}).ranks == 3);
  }
}

TEST_CASE("a result of plan is a plan, with the step that it gives", "[plan files]") {
  TraceReader trace = generated({.tables = 3, .rows = 999, .batch_size = 16, .batches = 2});
  const PlanResult result = plan(trace, {.sharding = {.ranks = 4,
                                                      .sharding = grid,
                                                      .ranks_per_host = 2,
                                                      .comm_dtype = {CommDtype::fp8}},
                                         .simulation = {.steps = 4}});
  const ShardingOptions again{.contents = dump(Value::of(result))};
  CHECK(pipeline(trace, {.schedules = {"sparse-dist"}, .sharding = again, .steps = 4})
            .results.at(0)
            .step_us == result.step_us);
  CHECK_ERROR(make_sharding_plan({{"t0", 1000}}, again, false), "is planned for 999 x 128");
}

TEST_CASE("the plans of TorchRec's planner for MLPerf's DLRMv2 simulate", "[plan files]") {
  const auto data = test_data();
  if (!data) return;
  TraceReader trace = generated({.preset = "mlperf-dlrm-v2", .batch_size = 64, .batches = 2});
  for (const auto& [name, ranks] :
       {std::pair("a100x2", 2), {"a100x4", 4}, {"a100x8", 8}, {"h100x16", 16}}) {
    const std::filesystem::path file = *data / "torchrec_plans" / fmt::format("{}.json", name);
    CHECK_ERROR(pipeline(trace, {.sharding = {.file = file}}), "there is no table \"t_cat_0\"");
    const ShardingOptions renamed{.contents =
                                      absl::StrReplaceAll(read_file(file), {{"t_cat_", "t"}})};
    const ShardingPlan plan = make_sharding_plan(trace.schema().tables, renamed, false);
    CHECK(plan.ranks_per_host == std::min(ranks, 8));
    // The heights of TorchRec's blocks are the ones that embsim gives by default.
    for (const ShardedTable& table : plan.tables) CHECK(table.row_sizes.empty());
    const PipelineResult result =
        pipeline(trace, {.schedules = {"sparse-dist"}, .sharding = renamed, .steps = 4});
    CHECK(result.ranks == ranks);
    CHECK(result.results.at(0).step_us > 0);
  }
}

}  // namespace
}  // namespace embsim::test
