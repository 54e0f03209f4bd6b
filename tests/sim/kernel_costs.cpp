#include "sim/costs/kernel_costs.h"

#include <list>
#include <map>

#include "core/portable/random.h"
#include "tests/support/support.h"

namespace embsim::test {
namespace {

TEST_CASE("the misses that follow from a batch's counts are those of an LRU cache", "[hardware]") {
  const double skew = GENERATE(1, 3, 8);
  const std::size_t capacity = GENERATE(50, 1000, 3000);
  Random random(0);
  std::list<int> cache;
  std::map<int, std::list<int>::iterator> places;
  std::map<int, std::int64_t> lookups;
  double misses = 0;
  for (int i = 0; i < 30'000; ++i) {
    const int row = static_cast<int>(10'000 * std::pow(random.uniform(), skew));
    if (lookups[row]++ > 0 && !places.contains(row)) ++misses;
    if (places.contains(row)) cache.erase(places[row]);
    places[row] = cache.insert(cache.begin(), row);
    if (cache.size() <= capacity) continue;
    places.erase(cache.back());
    cache.pop_back();
  }
  RowCounts counts;
  for (const auto& [row, count] : lookups) counts.add(count);
  CHECK(counts.repeats_missing(static_cast<double>(capacity)) == Approx(misses).epsilon(0.06));
  CHECK(counts.repeats_missing(0) == counts.total() - counts.distinct());
  CHECK(counts.repeats_missing(counts.distinct()) == 0);
}

/// The load of a table in HBM that has a million lookups, evenly over its rows.
ShardLoad even_load(TableSpec table, OptimizerType optimizer = OptimizerType::exact_sgd) {
  table.placement = Placement::device;
  const ShardingPlan plan = make_sharding_plan({table}, {}, /*prefetch_pipeline=*/false);
  ShardLoad load(plan, plan.shards_of(0)[0], optimizer);
  load.bags = 50'000;
  for (std::int64_t row = 0; row < table.rows; ++row) load.counts.add(1'000'000 / table.rows);
  return load;
}

TEST_CASE("a shard's work follows its width, its type, its reuse and its place", "[hardware]") {
  const Hardware a100 = load_hardware("a100");
  const auto work = [&](const ShardLoad& load) { return work_of(a100, load); };
  ShardLoad beside_wide = even_load({"t", 1000, 32});
  const double alone_us = work(beside_wide).lookup.gpu_us;
  beside_wide.widest_dim = 128;
  CHECK(work(beside_wide).lookup.gpu_us > 3 * alone_us);
  const auto lookup_us = [&](const TableSpec& table) {
    return work(even_load(table)).lookup.gpu_us;
  };
  CHECK(lookup_us({.name = "t", .rows = 100, .dim = 32}) ==
        Approx(lookup_us({.name = "t", .rows = 100}) / 4).epsilon(0.05));
  CHECK(lookup_us({.name = "t", .rows = 100, .dim = 4}) >
        0.9 * lookup_us({.name = "t", .rows = 100, .dim = 32}));
  CHECK(lookup_us({.name = "t", .rows = 250'000}) > 1.5 * lookup_us({.name = "t", .rows = 10'000}));
  CHECK(lookup_us({.name = "t", .rows = 250'000, .dtype = DType::fp16}) <
        0.7 * lookup_us({.name = "t", .rows = 250'000}));

  const ShardLoad plain = even_load({.name = "t", .rows = 10'000});
  ShardLoad changed = plain;
  changed.is_weighted = true;
  CHECK(work(changed).update.gpu_us > work(plain).update.gpu_us + work(plain).lookup.gpu_us);
  changed = plain;
  changed.placement = Placement::host;
  CHECK(work(changed).lookup.to_gpu_bytes == Approx(1e6 * 512).epsilon(0.05));
  CHECK(work(changed).update.to_host_bytes == 10'000 * 512);
  changed = plain;
  changed.counts = {};
  CHECK((work(changed).lookup.gpu_us > 0 && work(changed).update.gpu_us == 0));

  // A replica has no fused optimizer, and its gradient is as tall as the table.
  ShardLoad replica = even_load({.name = "t", .rows = 10'000}, OptimizerType::adam);
  changed = plain;
  changed.is_replica = replica.is_replica = true;
  CHECK(work(replica).update.gpu_us == work(changed).update.gpu_us);
  replica.rows = 10'000'000;
  CHECK(work(replica).update.gpu_us > a100.memory_us(512e7));
}

}  // namespace
}  // namespace embsim::test
