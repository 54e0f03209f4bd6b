#include "sim/sizing/miss_curves.h"

#include <numeric>

#include "sim/replay/driver.h"
#include "sim/replay/job_memory.h"

namespace embsim {

MissCurves measure_miss_curves(TraceReader& trace, ShardingPlan plan, int threads,
                               const Progress& progress) {
  constexpr double kBytesPerId = 40;
  require_memory(trace, [](const std::vector<double>& ids) {
    return kBytesPerId * std::reduce(ids.begin(), ids.end());
  });
  std::vector<Tbe> one_for_each_shard;
  for (int t = 0; t < std::ssize(plan.tables); ++t) {
    ShardedTable& table = plan.tables[t];
    table.spec.placement = Placement::cached;
    if (table.sharding == Sharding::column_wise) table.ranks.resize(1);  // All see the same ids.
    for (const Shard& shard : plan.shards_of(t))
      one_for_each_shard.push_back({shard.rank, {shard}});
  }
  std::deque<CacheInput> inputs =
      cache_inputs(trace, plan, one_for_each_shard, {Placement::cached}, 1);

  std::vector<StackDistances> distances(inputs.size());
  std::vector<std::int64_t> ids(trace.schema().features.size());
  const auto count_ids = [&](const BucketizedBatch& batch) {
    for (int f = 0; f < std::ssize(ids); ++f) ids[f] += batch.whole.sparse.indices_of(f).size();
  };
  const auto observe = [&](std::int64_t l, std::int64_t batch) {
    const Lookups& lookups = inputs[l].lookups(batch);
    distances[l].add_batch(lookups.ordinals, lookups.known_ordinals);
  };
  replay_batches(trace, plan, inputs,
                 {{.begin_batch = count_ids, .tasks = std::ssize(inputs), .observe = observe}},
                 {.threads = threads, .progress = progress});

  MissCurves curves;
  curves.by_table.resize(plan.tables.size());
  curves.pooling_factors.resize(plan.tables.size());
  for (std::size_t f = 0; f < ids.size(); ++f)
    curves.pooling_factors[trace.schema().features[f].table].push_back(
        ratio(ids[f], std::max<std::int64_t>(1, trace.samples())));
  for (std::size_t l = 0; l < inputs.size(); ++l)
    curves.by_table[inputs[l].tbe.shards.front().table].push_back(distances[l].finish());
  return curves;
}

}  // namespace embsim
