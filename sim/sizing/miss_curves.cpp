#include "sim/sizing/miss_curves.h"

#include <numeric>

#include "core/base/threads.h"
#include "sim/replay/job_memory.h"
#include "sim/replay/linearizer.h"

namespace embsim {

MissCurves measure_miss_curves(TraceReader& trace, ShardingPlan plan, int threads,
                               const Progress& progress) {
  constexpr double kBytesPerId = 40;
  struct CacheInput {
    Linearizer linearizer;
    Lookups lookups{};
    StackDistances distances{};
  };
  require_memory(trace, [](const std::vector<double>& ids) {
    return kBytesPerId * std::reduce(ids.begin(), ids.end());
  });
  std::vector<CacheInput> inputs;
  KeyBudget budget(trace, 1);
  for (int t = 0; t < std::ssize(plan.tables); ++t) {
    ShardedTable& table = plan.tables[t];
    table.spec.placement = Placement::cached;
    if (table.sharding == Sharding::column_wise) table.ranks.resize(1);  // All see the same ids.
    for (const Shard& shard : plan.shards_of(t)) {
      inputs.push_back(
          {Linearizer(trace.schema(), plan, {shard.rank, {shard}}, Placement::cached, budget)});
    }
  }

  const int workers = thread_count(threads);
  BucketizedBatch batch(plan, /*with_samples=*/false);
  std::vector<std::int64_t> ids(trace.schema().features.size());
  for (std::int64_t b = 0; b < trace.batches(); ++b) {
    batch.read(trace, b, [&](const TraceBatch& whole) {
      for (int f = 0; f < std::ssize(ids); ++f) ids[f] += whole.sparse.indices_of(f).size();
    });
    run_tasks(std::ssize(inputs), workers, [&](std::int64_t l) {
      CacheInput& input = inputs[l];
      input.linearizer.linearize(batch, input.lookups);
      input.distances.add_batch(input.lookups.keys, input.lookups.known_keys);
    });
    if (progress) progress(ratio(b + 1, trace.batches()));
  }

  MissCurves curves;
  curves.by_table.resize(plan.tables.size());
  curves.pooling_factors.resize(plan.tables.size());
  for (std::size_t f = 0; f < ids.size(); ++f)
    curves.pooling_factors[trace.schema().features[f].table].push_back(
        ratio(ids[f], std::max<std::int64_t>(1, trace.samples())));
  for (CacheInput& input : inputs)
    curves.by_table[input.linearizer.shards().front().table].push_back(input.distances.finish());
  return curves;
}

}  // namespace embsim
