#include "sim/replay/driver.h"

#include "core/base/threads.h"

namespace embsim {

double CacheInput::distinct_ids(const ShardingPlan& plan,
                                const std::vector<double>& by_table) const {
  double ids = 0;
  for (const Shard& shard : linearizer.shards())
    ids += by_table[shard.table] * ratio(shard.rows, plan.tables[shard.table].spec.rows);
  return ids;
}

std::deque<CacheInput> cache_inputs(const TraceReader& trace, const ShardingPlan& plan,
                                    const std::vector<Tbe>& tbes,
                                    const std::vector<Placement>& placements,
                                    std::int64_t arrays_by_ordinal) {
  const std::int64_t span = IdNumbering::most_span(trace.lookups());
  OrdinalBudget budget{arrays_by_ordinal, span};
  std::deque<CacheInput> inputs;
  for (const Tbe& tbe : tbes) {
    for (const Placement placement : placements) {
      Linearizer linearizer(trace.schema(), plan, tbe, placement, budget);
      if (!linearizer.shards().empty()) inputs.push_back({tbe, placement, std::move(linearizer)});
    }
  }
  for (CacheInput& input : inputs) input.most_dense_lines = span / std::ssize(inputs);
  return inputs;
}

// In each round, batch `seen` is linearized and batch `now` is observed. Meanwhile another thread
// reads the next, unless it must be reworked, which has threads of its own. One thread alone reads
// a batch only when it is due, so that each stage finds the last one's output in the CPU's cache.
void replay_batches(TraceReader& trace, const ShardingPlan& plan, std::deque<CacheInput>& inputs,
                    const std::vector<Observer>& observers, const ReplayPass& pass) {
  const std::int64_t batches = trace.batches();
  const int threads = thread_count(pass.threads);
  for (CacheInput& input : inputs) input.window.resize(pass.ahead + 1);
  std::vector<std::pair<const Observer*, std::int64_t>> tasks;
  for (const Observer& observer : observers) {
    for (std::int64_t task = 0; task < observer.tasks; ++task) tasks.emplace_back(&observer, task);
  }

  BucketizedBatch batch(trace.schema(), plan, pass.with_samples);
  const auto read = [&](std::int64_t number) {
    if (number >= batches) return;
    if (pass.raw_ids) {
      trace.read_raw(number, batch.whole);
    } else {
      trace.read(number, batch.whole);
    }
    if (pass.rework) pass.rework(number, batch.whole);
    if (pass.always_routes || !inputs.empty()) batch.route();
  };
  const bool reads_ahead = threads > 1 && !pass.rework;
  for (std::int64_t seen = 0, now = -pass.ahead; now < batches; ++seen, ++now) {
    if (seen == 0 || !reads_ahead) read(seen);
    for (const Observer& observer : observers) {
      if (seen < batches && observer.begin_batch) observer.begin_batch(batch);
    }
    run_tasks(std::ssize(inputs), threads, [&](std::int64_t i) {
      CacheInput& input = inputs[i];
      if (seen < batches) input.linearizer.linearize(batch, input.window[seen % (pass.ahead + 1)]);
      if (now >= 0 && pass.history) input.history.advance(input.lookups(now), *pass.history);
    });
    run_tasks(1 + std::ssize(tasks), threads, [&](std::int64_t t) {
      if (t == 0) {
        if (reads_ahead) read(seen + 1);
        return;
      }
      const auto [observer, task] = tasks[t - 1];
      if (seen < batches && observer->look_ahead) observer->look_ahead(task, seen);
      if (now >= 0) observer->observe(task, now);
    });
    if (now < 0) continue;
    run_tasks(std::ssize(observers), threads, [&](std::int64_t o) {
      if (observers[o].end_batch) observers[o].end_batch(now);
    });
    if (pass.progress) pass.progress(ratio(now + 1, batches));
  }
}

}  // namespace embsim
