#include "sim/sizing/miss_curves.h"

#include <algorithm>
#include <cmath>

#include "core/base/text.h"
#include "core/base/threads.h"
#include "core/portable/element_math.h"
#include "embsim/error.h"
#include "sim/replay/driver.h"
#include "sim/replay/job_memory.h"
#include "sim/sizing/sampled_distances.h"
#include "sim/sizing/stack_distances.h"

namespace embsim {
namespace {

/// The part of a trace that a cache's cold start takes up. It has at least the first batch.
struct ColdStart {
  ColdStart(const MissCurve& curve, std::int64_t rows) {
    const auto after =
        std::ranges::lower_bound(curve.milestones, rows, {}, &MissCurve::Milestone::distinct_ids);
    if (after == curve.milestones.end()) {
      lookups = static_cast<double>(curve.lookups().distinct);
    } else if (after == curve.milestones.begin()) {
      misses = lookups = static_cast<double>(after->distinct_ids);
    } else {
      const MissCurve::Milestone& before = after[-1];
      misses = static_cast<double>(rows);
      lookups =
          std::lerp(static_cast<double>(before.distinct_lookups),
                    static_cast<double>(after->distinct_lookups),
                    ratio(rows - before.distinct_ids, after->distinct_ids - before.distinct_ids));
    }
  }

  double lookups = 0;  ///< Each id counts once a batch.
  double misses = 0;
};

/// The memory of the curves of tables with so many distinct ids, if a block's stack distances take
/// `bytes_of(its ids)`.
double bytes_of_curves(const ShardingPlan& plan, const std::vector<double>& ids,
                       const auto& bytes_of) {
  double bytes = 0;
  for (std::size_t t = 0; t < ids.size(); ++t) {
    const int blocks = plan.tables[t].row_blocks();
    bytes += blocks * (bytes_of(ids[t] / blocks) + FootprintCounter::bytes(ids[t] / blocks));
  }
  return bytes;
}

/// The largest cache that sampled curves can count exactly within `max_memory`, even if every
/// lookup has a new id. Returns nothing if the curves need no sampling.
std::optional<std::int64_t> exact_rows_within(TraceReader& trace, const ShardingPlan& plan,
                                              std::optional<std::int64_t> max_memory) {
  if (!max_memory) {
    const auto need = [&](const std::vector<double>& ids) {
      return bytes_of_curves(plan, ids, [](double own) { return 40 * own; });
    };
    require_memory(trace, need, "sample the curves within a limit, such as `max_memory=1GiB`");
    return std::nullopt;
  }
  std::vector<double> most_ids;
  most_ids.reserve(plan.tables.size());
  for (const ShardedTable& table : plan.tables)
    most_ids.push_back(static_cast<double>(std::min(table.spec.rows, trace.lookups())));
  const auto need = [&](std::int64_t exact_rows) {
    return bytes_of_curves(plan, most_ids,
                           [&](double ids) { return SampledDistances::bytes(exact_rows, ids); });
  };
  std::int64_t rows = SampledDistances::kMostExactRows;
  while (need(rows) > static_cast<double>(*max_memory)) {
    if (rows == SampledDistances::kLeastExactRows) {
      throw Error("max_memory", fmt::format("is too little for these tables, which need about {}",
                                            in_bytes(need(rows))));
    }
    rows = std::max(SampledDistances::kLeastExactRows, rows - rows / 32);
  }
  require_memory(need(rows), "lower `max_memory`");
  return rows;
}

}  // namespace

bool BlockCurve::is_measured(std::int64_t rows) const {
  return rows >= height || ColdStart(*this, rows).lookups <=
                               (1 - kLeastMeasuredShare) * static_cast<double>(lookups().distinct);
}

Guesses<double> BlockCurve::steady_misses(std::int64_t rows) const {
  const auto all = static_cast<double>(lookups().distinct);
  if (all == 0 || rows >= height) return {};
  if (is_measured(rows)) {
    const ColdStart cold(*this, rows);
    const double later = all - cold.lookups;
    const double missed = static_cast<double>(misses(rows).distinct) - cold.misses;
    const auto sampling = static_cast<double>(error(rows).distinct);
    Guesses<double> range =
        measured_misses(std::clamp(missed, 0.0, later), later, cold.lookups / all);
    range[Guess::low] = std::max(0.0, range[Guess::low] - sampling);
    range[Guess::high] = std::min(later, range[Guess::high] + sampling);
    return range * (all / later);
  }
  Guesses<double> guesses;
  for (const Guess guess : kGuesses) {
    const double missed = embsim::steady_misses(std::array{&footprint}, static_cast<double>(rows),
                                                /*ways=*/0, guess, /*by_batch=*/false)
                              .front();
    guesses[guess] = std::min(all, missed * static_cast<double>(batches));
  }
  return in_order(guesses);
}

MissCurves measure_miss_curves(TraceReader& trace, ShardingPlan plan, const CurvePass& pass) {
  const std::optional<std::int64_t> exact_rows = exact_rows_within(trace, plan, pass.max_memory);
  std::vector<Tbe> one_for_each_shard;
  for (int t = 0; t < std::ssize(plan.tables); ++t) {
    ShardedTable& table = plan.tables[t];
    table.spec.placement = Placement::cached;
    if (table.sharding == Sharding::data_parallel) table = {table.spec, Sharding::table_wise, {0}};
    for (const Shard& shard : plan.shards_of(t)) {
      if (shard.first_column == 0) one_for_each_shard.push_back({shard.rank, {shard}});
    }
  }
  std::deque<CacheInput> inputs =
      cache_inputs(trace, plan, one_for_each_shard, {Placement::cached}, exact_rows ? 0 : 1);

  std::vector<StackDistances> distances(exact_rows ? 0 : inputs.size());
  std::vector<SampledDistances> samples;
  std::vector<FootprintCounter> counters;
  for (const CacheInput& input : inputs) {
    const LinearId sentinel = input.linearizer.sentinel();
    counters.emplace_back(sentinel, /*pruned=*/sentinel);
    if (exact_rows)
      samples.emplace_back(*exact_rows, /*pruned=*/sentinel, fmix64(pass.seed) + samples.size());
  }
  std::vector<std::int64_t> ids(trace.schema().features.size());
  const auto count_ids = [&](const BucketizedBatch& batch) {
    for (int f = 0; f < std::ssize(ids); ++f) ids[f] += batch.whole.sparse.indices_of(f).size();
  };
  const auto observe = [&](std::int64_t l, std::int64_t batch) {
    const Lookups& lookups = inputs[l].lookups(batch);
    if (exact_rows) {
      samples[l].add_batch(lookups.ids);
    } else {
      distances[l].add_batch(lookups.ordinals, lookups.known_ordinals);
    }
    counters[l].add_batch(lookups.ids);
  };
  replay_batches(trace, plan, inputs,
                 {{.begin_batch = count_ids, .tasks = std::ssize(inputs), .observe = observe}},
                 {.threads = pass.threads, .progress = pass.progress});

  MissCurves curves;
  curves.by_table.resize(plan.tables.size());
  curves.pooling_factors.resize(plan.tables.size());
  for (std::size_t f = 0; f < ids.size(); ++f)
    curves.pooling_factors[trace.schema().features[f].table].push_back(
        ratio(ids[f], std::max<std::int64_t>(1, trace.samples())));
  std::vector<BlockCurve> blocks(inputs.size());
  run_tasks(std::ssize(inputs), thread_count(pass.threads), [&](std::int64_t l) {
    blocks[l] = {exact_rows ? samples[l].finish() : distances[l].finish(),
                 inputs[l].linearizer.sentinel(), trace.batches(), counters[l].finish()};
  });
  for (std::size_t l = 0; l < inputs.size(); ++l)
    curves.by_table[inputs[l].tbe.shards.front().table].push_back(std::move(blocks[l]));
  return curves;
}

}  // namespace embsim
