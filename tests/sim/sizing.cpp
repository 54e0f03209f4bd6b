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

TEST_CASE("TorchRec's fields count each id once a batch, and end with the cold misses", "[curve]") {
  // The first lookups of the later batches have distances 2 and 1, and then 0.
  TraceReader trace = trace_of_bags({{0, 1, 2, 2}, {0, 0, 2}, {2, 3, 3}}, 4);
  const TableCurve table = curve(trace, {.cache_rows = {2}, .bins = 2}).tables.at(0);
  CHECK((table.height == 4 && table.expected_lookups == 2 && table.cold_misses == 4));
  CHECK(table.mrc_hist_counts == Ids{2, 1 + 4});
  CHECK(table.cacheability == Approx((7 + 6 + 5 + 4) / 7.0 / 4));
  CHECK(table.points.at(0).miss_rate == 0.5);
}

}  // namespace
}  // namespace embsim::test
