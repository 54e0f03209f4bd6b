#include "sim/miss_curves.h"

#include "core/tasks.h"
#include "sim/router.h"

namespace embsim {

MissCurves measure_miss_curves(TraceReader& trace, ShardingPlan plan, int threads,
                               const Progress& progress) {
  struct Lane {
    Router router;
    Lookups lookups{};
    StackDistances distances{};
  };
  std::vector<Lane> lanes;
  KeyBudget budget(1);
  for (int t = 0; t < std::ssize(plan.tables); ++t) {
    ShardedTable& table = plan.tables[t];
    table.spec.placement = Placement::cached;
    if (table.sharding == Sharding::column_wise) table.ranks.resize(1);  // All see the same ids.
    for (const Shard& shard : plan.shards_of(t)) {
      lanes.push_back(
          {Router(trace.schema(), plan, {shard.rank, {shard}}, Placement::cached, budget)});
    }
  }

  const int workers = thread_count(threads);
  DealtBatch batch(plan, /*with_samples=*/false);
  for (std::int64_t b = 0; b < trace.batches(); ++b) {
    batch.read(trace, b);
    run_tasks(std::ssize(lanes), workers, [&](std::int64_t l) {
      Lane& lane = lanes[l];
      lane.router.route(batch, lane.lookups);
      lane.distances.add_batch(lane.lookups.keys, lane.lookups.known_keys);
    });
    if (progress) progress(share(b + 1, trace.batches()));
  }

  MissCurves curves(plan.tables.size());
  for (Lane& lane : lanes)
    curves[lane.router.shards().front().table].push_back(lane.distances.finish());
  return curves;
}

}  // namespace embsim
