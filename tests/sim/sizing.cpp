#include <cmath>

#include "embsim/curve.h"
#include "embsim/replay.h"
#include "tests/sim/traces.h"

namespace embsim::test {
namespace {

TEST_CASE("a curve equals LRU at every size", "[curve]") {
  TraceReader trace =
      generated({.tables = 2,
                 .rows = GENERATE(as<std::int64_t>(), 1, 700, std::int64_t{1} << 50),
                 .pooling = 4,
                 .batch_size = 30,
                 .batches = 300,
                 .zipf = 1.1,
                 .drift = 0.01});
  const ShardingOptions sharding{
      GENERATE(1, 3), Sharding::row_wise, {}, /*one_tbe_per_table=*/true};
  const CurveResult curves = curve(trace, {.sharding = sharding});
  const std::int64_t shards = std::min<std::int64_t>(curves.ranks, curves.tables[1].height);
  for (const CurvePoint& point : curves.tables[1].points) {
    ReplayOptions options{.policies = {"lru"},
                          .cache_rows = {point.cache_rows / shards},
                          .sharding = sharding,
                          .explain = true};
    if (point.load_factor) {
      options.cache_rows.clear();
      options.load_factors = {*point.load_factor};
    }
    const TableCounts lru = replay(trace, options).results.at(0).tables.at(1);
    REQUIRE(point.misses == lru.misses);
    REQUIRE(std::abs(point.distinct_miss_rate + lru.distinct_hit_rate() - 1) < 1e-12);
    REQUIRE(point.worst_rank_miss_rate >= point.miss_rate);
  }
}

TEST_CASE("a curve equals LRU over long batches, and past 2^16 reuses of a distance", "[curve]") {
  TraceReader trace = generated({.tables = 1,
                                 .rows = GENERATE(as<std::int64_t>(), 2, 30'000),
                                 .pooling = 10,
                                 .batch_size = 2500,
                                 .batches = 16,
                                 .zipf = 0.9});
  const TableCurve table = curve(trace, {.cache_rows = {1, 600, 20'000}}).tables.at(0);
  for (const CurvePoint& point : table.points) {
    const CacheResult lru =
        replay(trace, {.policies = {"lru"}, .cache_rows = {point.cache_rows}}).results.at(0);
    REQUIRE(point.misses == lru.misses);
    REQUIRE(std::abs(point.distinct_miss_rate + lru.distinct_hit_rate() - 1) < 1e-12);
  }
}

TEST_CASE("TorchRec's fields count each id once a batch, and leave out the cold start", "[curve]") {
  // After the first batch, the first lookups have distances 2, 1, 2 and then 2, 1, 2 again.
  TraceReader trace = trace_of_bags({{0, 1, 2, 2}, {0, 0, 2, 1}, {0, 1, 2}}, 4);
  const TableCurve table = curve(trace, {.cache_rows = {2}, .bins = 2}).tables.at(0);
  CHECK((table.height == 4 && table.expected_lookups == 3 && table.cold_misses == 3));
  CHECK(table.mrc_hist_counts == Ids{3, 6});
  CHECK(table.cacheability == Approx((1 + 1 + 4 / 6.0 + 0) / 4));
  CHECK(table.points.at(0).miss_rate == Approx(7 / 11.0));
  CHECK(table.points.at(0).steady_distinct_miss_rate.rate == Approx(4 / 6.0));
}

TEST_CASE("curve and replay take every type of sharding", "[curve]") {
  TraceReader trace = generated(
      {.tables = 1, .rows = 900, .pooling = 4, .batch_size = 30, .batches = 40, .zipf = 1});
  using enum Sharding;
  const auto [sharding, blocks, slices] = GENERATE(table<Sharding, int, int>(
      {{table_row_wise, 2, 1}, {table_column_wise, 1, 2}, {grid, 2, 2}, {data_parallel, 1, 0}}));
  const ShardingOptions options{.ranks = 4, .sharding = sharding, .ranks_per_host = 2};
  const auto point_with = [&](const ShardingOptions& own) {
    return curve(trace, {.cache_rows = {50}, .sharding = own}).tables.at(0).points.at(0);
  };
  const CurvePoint point = point_with(options);
  CHECK(point.cache_rows == 50L * blocks);
  CHECK(point.misses == point_with({blocks, row_wise}).misses);

  const ReplayOptions lru{.policies = {"lru"}, .cache_rows = {50}, .sharding = options};
  if (sharding == data_parallel) {
    CHECK_ERROR(replay(trace, lru), "lies whole in HBM");
  } else {
    CHECK(replay(trace, lru).results.at(0).misses == slices * point.misses);
  }
}

}  // namespace
}  // namespace embsim::test
