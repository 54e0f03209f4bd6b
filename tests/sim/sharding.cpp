#include <absl/strings/str_replace.h>

#include "core/base/files.h"
#include "embsim/pipeline.h"
#include "embsim/replay.h"
#include "runtime/sharding/plan_file.h"
#include "tests/sim/traces.h"

// tests/peers/against_torchrec.py holds the grouping against that library.

namespace embsim::test {
namespace {

using enum Sharding;

ShardingPlan plan_from(const std::string& text, const std::vector<TableSpec>& tables,
                       ShardingOptions options = {}) {
  const Scratch scratch;
  options.file = scratch.write("plan.toml", text);
  return make_sharding_plan(tables, options, false);
}

TEST_CASE("rows go in blocks, columns in fours, and whole tables to the emptiest rank",
          "[sharding]") {
  const auto shapes = [](const std::vector<TableSpec>& tables, int ranks, Sharding sharding) {
    Ids all;
    for (const Tbe& tbe : make_sharding_plan(tables, {ranks, sharding}, false).tbes()) {
      for (const Shard& shard : tbe.shards)
        all.insert(all.end(), {shard.rank, shard.rows, shard.dim});
    }
    return all;
  };
  CHECK(shapes({{"t", 5, 8}}, 2, row_wise) == Ids{0, 3, 8, 1, 2, 8});
  CHECK(shapes({{"t", 4, 8}}, 3, row_wise) == Ids{0, 2, 8, 1, 2, 8});
  CHECK(shapes({{"t", 5, 8}}, 3, column_wise) == Ids{0, 5, 4, 1, 5, 4});
  CHECK(shapes({{"a", 2, 4}, {"b", 9, 4}, {"c", 3, 4}}, 2, table_wise) ==
        Ids{0, 9, 4, 1, 2, 4, 1, 3, 4});
}

TEST_CASE("TBEs are by type and pooling, and under prefetch by width", "[sharding]") {
  const std::vector<TableSpec> tables{
      {"a", 9, 4}, {"b", 9, 8}, {"c", 9, 4, DType::fp16}, {"d", 9, 4, DType::fp32, Pooling::mean}};
  CHECK(make_sharding_plan(tables, {}, false).tbes().size() == 3);
  CHECK(make_sharding_plan(tables, {}, true).tbes().size() == 4);
  CHECK(make_sharding_plan(tables, {1}, false).tbes().size() == 3);
  CHECK(make_sharding_plan(tables, {1}, true).tbes().size() == 4);
  CHECK(make_sharding_plan(tables, {.one_tbe_per_table = true}, false).tbes().size() == 4);
}

TEST_CASE("weighted and unweighted tables share no TBE", "[sharding]") {
  const std::vector<TableSpec> tables{{.name = "a", .rows = 9, .weighted = true},
                                      {.name = "b", .rows = 9, .weighted = false},
                                      {.name = "c", .rows = 9, .weighted = true}};
  CHECK(make_sharding_plan(tables, {}, false).tbes().size() == 2);
}

TEST_CASE("a plan of version 1 is read whole, and its factors merge by height", "[sharding]") {
  const std::vector<TableSpec> tables{
      {"users", 300, 8}, {"it\"ems", 100, 8}, {"ads", 50, 8}, {"small", 5, 8}};
  const ShardingPlan plan =
      make_sharding_plan(tables, {.file = source_file("data/plan_v1.toml")}, false);
  CHECK(plan.load_factor_of(plan.tbes().at(0)) == 0.25 * 0.75 + 0.5 * 0.25);
  // Version 2 spells out the hosts and the collectives' type, which version 1 leaves as they are.
  CHECK(to_plan_file(plan) == absl::StrReplaceAll(read_file(source_file("data/plan_v1.toml")),
                                                  {{"version = 1\nranks = 2\n",
                                                    "version = 2\nranks = 2\nranks_per_host = 2\n"
                                                    "comm_dtype = [\"fp32\", \"fp32\"]\n"}}));
}

TEST_CASE("a bad plan is refused with its line", "[sharding]") {
  const auto [text, complaint] = GENERATE(table<std::string, std::string>({
      {"version = 3", "plan.toml:1: version: is not from 1 to 2"},
      {"ranks = 3", "is 3, but there are 2"},
      {"[[table]]\nname = 'u'", "plan.toml:2: name"},
      {"[[table]]\nname = 't'\nrank = 1", "plan.toml:3"},
      {"[[table]]\nname = 't'\nranks = [2]", "give a number from 0 up to 1"},
      {"[[table]]\nname = 't'\nranks = [0, 1]", "is not split"},
      {"[[table]]\nname = 't'\nsharding = 'cw'\nranks = [0, 1, 1]", "cannot share 8 columns"},
      {"[[table]]\nname = 't'\nload_factor = 0", "give a number above 0"},
  }));
  const std::string own = text;
  CHECK_ERROR(plan_from(own, {{"t", 9, 8}}, {2}), complaint);
}

TEST_CASE("partial sums are reduced in 16 bits or more, and cross hosts only if there are several",
          "[sharding]") {
  TraceReader trace = generated({.tables = 1, .rows = 99, .batch_size = 8, .batches = 2});
  const auto bytes_of_element = [&](Sharding sharding, int ranks_per_host) {
    const ShardingOptions options{.ranks = 4,
                                  .sharding = sharding,
                                  .ranks_per_host = ranks_per_host,
                                  .comm_dtype = {CommDtype::fp8}};
    const PipelineResult result =
        pipeline(trace, {.schedules = {"base"}, .sharding = options, .steps = 4});
    return result.collective_bytes.value_or(CollectiveBytes()).exchange_output / (8.0 * 128);
  };
  CHECK(bytes_of_element(table_wise, 2) == 1);
  CHECK(bytes_of_element(row_wise, 2) == 4 * 2);
  CHECK(bytes_of_element(table_row_wise, 4) == 4 * 2);
  CHECK(bytes_of_element(table_row_wise, 2) == 2 * 2 + 1);
  CHECK(bytes_of_element(table_row_wise, 1) == 1);
}

TEST_CASE("each rank replays as a trace of its own ids would", "[sharding]") {
  TraceReader trace = generated(
      {.tables = 1, .rows = 2999, .pooling = 5, .batch_size = 20, .batches = 40, .zipf = 0.8});
  const CacheResult whole =
      replay(trace, {.load_factors = {0.1}, .sharding = {3, row_wise}, .explain = true})
          .results.at(0);
  for (int rank = 0; rank < 3; ++rank) {
    std::vector<Ids> bags;
    for (const TraceBatch& batch : batches_of(trace)) {
      bags.emplace_back();
      for (const Row row : batch.sparse.indices) {
        if (row / 1000 == rank) bags.back().push_back(row % 1000);
      }
    }
    TraceReader own = trace_of_bags(bags, rank < 2 ? 1000 : 999);
    const CacheResult alone = replay(own, {.load_factors = {0.1}, .explain = true}).results.at(0);
    CHECK(whole.ranks.at(rank).misses == alone.misses);
    CHECK(whole.ranks.at(rank).link_bytes() == 128 * alone.link_bytes());
    CHECK(whole.ranks.at(whole.worst_rank()).link_bytes() >= 128 * alone.link_bytes());
  }
  const CacheResult one = replay(trace, {.explain = true}).results.at(0);
  const CacheResult columns =
      replay(trace, {.sharding = {4, column_wise}, .explain = true}).results.at(0);
  CHECK(columns.misses == 4 * one.misses);
  CHECK(columns.link_bytes() == one.link_bytes());
  CHECK(columns.samples_all_hit == one.samples_all_hit);
}

TEST_CASE("bytes follow each table's width and place, and a sample hits only if all ranks do",
          "[sharding]") {
  const TraceSchema schema{
      .tables = {{"a", 9, 1},
                 {"b", 9, 2},
                 {.name = "h", .rows = 9, .dim = 4, .placement = Placement::host}},
      .features = {{"a", 0}, {"b", 1}, {"h", 2}}};
  const auto batch = [](const Ids& ids) {
    return TraceBatch{3, {BatchShape::fixed(3, 3), ids, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9}}};
  };
  TraceReader trace =
      trace_of(schema, {batch({1, 1, 1, 1, 1, 1, 0, 0, 0}), batch({1, 2, 1, 1, 1, 8, 3, 3, 4})});
  ReplayOptions options{.policies = {"lru"},
                        .cache_rows = {2},
                        .sharding = {.ranks = 3},
                        .explain = true,
                        .warmup = 1};
  const CacheResult cache = replay(trace, options).results.at(0);
  CHECK((cache.samples == 3 && cache.samples_all_hit == 1 && cache.tables[0].samples_all_hit == 2));
  CHECK((cache.lookups == 6 && cache.uncached_lookups == 3));
  CHECK(cache.bytes_to_gpu == 4 + 8 + 16 * (3 + 2));
  CHECK(cache.bytes_to_host == 16L * 2);
  options.optimizer = OptimizerType::adam;
  CHECK(replay(trace, options).results.at(0).bytes_to_host == 16 * 2 + 2 * 2 * (4 + 8 + 16));

  options = {.policies = {"lru"}, .cache_rows = {1}, .explain = true};
  const CacheResult shared = replay(trace, options).results.at(0);
  CHECK((shared.tables[0].rows_written_back == 4 && shared.tables[1].rows_written_back == 2));
}

}  // namespace
}  // namespace embsim::test
