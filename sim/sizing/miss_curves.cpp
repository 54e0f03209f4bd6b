#include "sim/sizing/miss_curves.h"

#include <numeric>

#include "core/base/threads.h"
#include "sim/replay/job_memory.h"
#include "sim/replay/router.h"

namespace embsim {

MissCurves measure_miss_curves(TraceReader& trace, ShardingPlan plan, int threads,
                               const Progress& progress) {
  constexpr double kBytesPerId = 40;
  struct Lane {
    Router router;
    Lookups lookups{};
    StackDistances distances{};
  };
  require_memory(trace, [](const std::vector<double>& ids) {
    return kBytesPerId * std::reduce(ids.begin(), ids.end());
  });
  std::vector<Lane> lanes;
  KeyBudget budget(trace, 1);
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
  std::vector<std::int64_t> ids(trace.schema().features.size());
  for (std::int64_t b = 0; b < trace.batches(); ++b) {
    batch.read(trace, b, [&](const TraceBatch& whole) {
      for (int f = 0; f < std::ssize(ids); ++f) ids[f] += whole.sparse.indices_of(f).size();
    });
    run_tasks(std::ssize(lanes), workers, [&](std::int64_t l) {
      Lane& lane = lanes[l];
      lane.router.route(batch, lane.lookups);
      lane.distances.add_batch(lane.lookups.keys, lane.lookups.known_keys);
    });
    if (progress) progress(share(b + 1, trace.batches()));
  }

  MissCurves curves;
  curves.by_table.resize(plan.tables.size());
  curves.pooling_factors.resize(plan.tables.size());
  for (std::size_t f = 0; f < ids.size(); ++f)
    curves.pooling_factors[trace.schema().features[f].table].push_back(
        share(ids[f], std::max<std::int64_t>(1, trace.samples())));
  for (Lane& lane : lanes)
    curves.by_table[lane.router.shards().front().table].push_back(lane.distances.finish());
  return curves;
}

}  // namespace embsim
