#include "embsim/curve.h"

#include <algorithm>
#include <cmath>

#include "core/base/fields.h"
#include "core/base/text.h"
#include "core/portable/element_math.h"
#include "embsim/cache.h"
#include "embsim/error.h"
#include "experiments/shared_fields.h"
#include "runtime/sharding/plan_file.h"
#include "sim/planner/memory_model.h"
#include "sim/replay/full_batches.h"
#include "sim/sizing/miss_curves.h"

namespace embsim {
namespace {

double rate(std::int64_t part, std::int64_t whole) { return whole == 0 ? 0 : ratio(part, whole); }

/// The share of the lookups that miss, if so many `more` miss than the guesses say.
SteadyRate steady_rate(const Guesses<double>& misses, std::int64_t more, std::int64_t lookups) {
  const auto share = [&](Guess guess) {
    return lookups == 0
               ? 0
               : (misses[guess] + static_cast<double>(more)) / static_cast<double>(lookups);
  };
  return {share(Guess::likely), share(Guess::low), share(Guess::high)};
}

/// `rows_of(s)` is the size of shard s's cache.
template <class RowsOf>
CurvePoint point_at(const std::vector<BlockCurve>& shards, const RowsOf& rows_of) {
  CurvePoint point;
  MissCurve::Counts lookups{};
  std::int64_t distinct_misses = 0;
  MissCurve::Counts error{};
  Guesses<double> steady_misses;
  for (std::size_t s = 0; s < shards.size(); ++s) {
    const MissCurve::Counts misses = shards[s].misses(rows_of(s));
    point.cache_rows += rows_of(s);
    point.misses += misses.all;
    point.worst_rank_miss_rate =
        std::max(point.worst_rank_miss_rate, rate(misses.all, shards[s].lookups().all));
    distinct_misses += misses.distinct;
    steady_misses += shards[s].steady_misses(rows_of(s));
    point.steady_is_estimate |= !shards[s].is_measured(rows_of(s));
    lookups += shards[s].lookups();
    error += shards[s].error(rows_of(s));
  }
  point.miss_rate = rate(point.misses, lookups.all);
  point.distinct_miss_rate = rate(distinct_misses, lookups.distinct);
  point.miss_rate_error = rate(error.all, lookups.all);
  point.distinct_miss_rate_error = rate(error.distinct, lookups.distinct);
  // An id's later lookups in a batch miss as often in a long run as in the trace.
  point.steady_miss_rate = steady_rate(steady_misses, point.misses - distinct_misses, lookups.all);
  point.steady_distinct_miss_rate = steady_rate(steady_misses, 0, lookups.distinct);
  return point;
}

std::vector<CurvePoint> points_of(const std::vector<BlockCurve>& curves, CurveOptions options) {
  if (options.cache_rows.empty() && options.load_factors.empty()) {
    const std::int64_t most =
        std::ranges::max_element(curves, {}, &MissCurve::distinct_ids)->distinct_ids();
    for (std::int64_t rows = 1; rows < most; rows += 1 + rows / 4)
      options.cache_rows.push_back(rows);
    options.cache_rows.push_back(std::max<std::int64_t>(1, most));
    options.load_factors = {0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1};
  }
  std::vector<CurvePoint> points;
  for (const std::int64_t rows : options.cache_rows) {
    points.push_back(point_at(curves, [&](std::size_t /*shard*/) { return rows; }));
  }
  for (const double factor : options.load_factors) {
    points.push_back(point_at(curves, [&](std::size_t shard) {
      return cache_sets_for(curves[shard].height, factor, 1);
    }));
    points.back().load_factor = factor;
  }
  std::ranges::stable_sort(points, {}, &CurvePoint::cache_rows);
  return points;
}

/// The mean of a curve's steady misses over all sizes below its height, from 32 sizes to a
/// doubling.
double mean_steady_misses(const BlockCurve& curve) {
  const auto misses_at = [&](std::int64_t rows) {
    return curve.steady_misses(rows)[Guess::likely];
  };
  double sum = 0;
  for (std::int64_t rows = 0, step = 1; rows < curve.height; rows += step) {
    step = std::min(1 + rows / 46, curve.height - rows);
    sum += static_cast<double>(step) * misses_at(rows + step / 2);
  }
  return sum / static_cast<double>(curve.height);
}

/// Fills in the arguments of TorchRec's `EmbeddingOffloadStats`. Bin b has the lookups of a long
/// run whose distance d has floor(d * bins / height) = b, scaled to the trace's distinct lookups.
void add_torchrec_fields(const BlockCurve& whole, double batches, std::int64_t bins,
                         TableCurve& table) {
  const std::int64_t distinct = whole.lookups().distinct;
  table.lookups = whole.lookups().all;
  table.cold_misses = whole.distinct_ids();
  table.cold_miss_rate = rate(table.cold_misses, distinct);

  bins = std::min(bins, table.height);
  for (std::int64_t bin = 1, left = distinct; bin <= bins; ++bin) {
    const auto rows =
        static_cast<std::int64_t>(ceil_div<__int128_t>(__int128_t{bin} * table.height, bins));
    const auto misses =
        std::min<std::int64_t>(left, std::llround(whole.steady_misses(rows)[Guess::likely]));
    table.mrc_hist_counts.push_back(left - misses);
    left = misses;
  }
  if (distinct == 0) return;

  const auto lookups = static_cast<double>(distinct);
  table.expected_lookups = std::max<std::int64_t>(1, std::llround(lookups / batches));
  table.cacheability = mean_steady_misses(whole) / lookups;
}

}  // namespace

CurveResult curve(TraceReader& trace, const CurveOptions& options) {
  require_bounds(options);
  require_cache_sizes(options.load_factors, options.cache_rows);
  std::vector<TableSpec> specs = trace.schema().tables;
  read_modules(options.sharding, specs);
  const ShardingPlan plan =
      make_sharding_plan(specs, options.sharding, /*prefetch_pipeline=*/false);
  CurveResult result{trace.batches(), plan.ranks};
  warn_of_inferred_heights(plan, /*only_cached=*/false, result.warnings);
  if (std::ranges::count(plan.tables, Sharding::data_parallel, &ShardedTable::sharding) > 0)
    result.warnings.emplace_back(
        "a data-parallel table lies whole in HBM and has no cache, so its curve is that of the "
        "table on one rank");

  // TorchRec takes the statistics of whole tables, and divides them itself.
  const bool split = std::ranges::any_of(
      plan.tables, [](const ShardedTable& table) { return table.row_blocks() > 1; });
  const auto measure = [&](const ShardingPlan& own, double from, double to) {
    return measure_miss_curves(trace, own,
                               {options.max_memory, options.seed, options.threads,
                                progress_between(options.progress, from, to)});
  };
  const MissCurves sharded = measure(plan, 0, split ? 0.5 : 1);
  const MissCurves whole =
      split ? measure(make_sharding_plan(specs, {}, false), 0.5, 1) : MissCurves();
  const FullBatches full(trace);
  for (int t = 0; t < std::ssize(specs); ++t) {
    TableCurve& table =
        result.tables.emplace_back(TableCurve{.name = specs[t].name, .height = specs[t].rows});
    table.points = points_of(sharded.by_table[t], options);
    const BlockCurve& unsplit = (split ? whole : sharded).by_table[t].front();
    add_torchrec_fields(unsplit, full.worth, options.bins, table);
    const auto note_sampling = [&](const BlockCurve& block) {
      if (!block.sampled.empty()) table.exact_rows = std::ssize(block.by_rows) - 1;
    };
    note_sampling(unsplit);
    std::ranges::for_each(sharded.by_table[t], note_sampling);
    table.pooling_factors = sharded.pooling_factors[t];
    table.is_virtual = specs[t].is_virtual();
    table.row_bytes = stored_bytes(specs[t], specs[t].dim);
  }
  return result;
}

Fields fields_of(CurveOptions& options) {
  return cache_size_fields(options.load_factors, options.cache_rows) +
         Fields{Field("bins", options.bins, "the most bins in mrc_hist_counts").within(1, 1e6),
                Field("max_memory", options.max_memory,
                      "sample large tables, so that the curves take at most about this much "
                      "memory; by default all are exact")
                    .in_bytes()} +
         only(fields_of(options.sharding), {"ranks", "ranks_per_host", "sharding", "plan"});
}

Fields fields_of(const CurvePoint& point) {
  return {
      {"cache_rows", point.cache_rows, "the cache's size"},
      {"load_factor", point.load_factor, "the cache's load factor, if it was chosen as one"},
      {"misses", point.misses, "the lookups that miss, cold ones included"},
      {"miss_rate", point.miss_rate, "the share of all lookups that miss"},
      {"distinct_miss_rate", point.distinct_miss_rate,
       "the miss rate with each id counted once a batch"},
      {"worst_rank_miss_rate", point.worst_rank_miss_rate, "the highest miss rate of a shard"},
      {"steady_is_estimate", point.steady_is_estimate,
       "whether the trace is too short to measure the steady rates"},
      {"steady_miss_rate", point.steady_miss_rate.rate, "the miss rate of a long run"},
      {"steady_miss_rate_low", point.steady_miss_rate.low, "the low end of that rate's range"},
      {"steady_miss_rate_high", point.steady_miss_rate.high, "the high end of that rate's range"},
      {"steady_distinct_miss_rate", point.steady_distinct_miss_rate.rate,
       "the distinct miss rate of a long run"},
      {"steady_distinct_miss_rate_low", point.steady_distinct_miss_rate.low,
       "the low end of that rate's range"},
      {"steady_distinct_miss_rate_high", point.steady_distinct_miss_rate.high,
       "the high end of that rate's range"},
      {"miss_rate_error", point.miss_rate_error, "how far sampling may have moved the miss rate"},
      {"distinct_miss_rate_error", point.distinct_miss_rate_error,
       "how far sampling may have moved the distinct miss rate"}};
}

Fields fields_of(const TableCurve& table) {
  return {
      {"name", table.name, "the table's name"},
      {"lookups", table.lookups, "its lookups"},
      {"height", table.height, "its rows, for TorchRec's EmbeddingOffloadStats"},
      {"expected_lookups", table.expected_lookups,
       "its distinct ids in a batch, for EmbeddingOffloadStats"},
      {"cacheability", table.cacheability,
       "the area under its steady curve, for EmbeddingOffloadStats"},
      {"cold_misses", table.cold_misses, "the first lookups of ids"},
      {"cold_miss_rate", table.cold_miss_rate, "the cold misses' share of the distinct lookups"},
      {"pooling_factors", table.pooling_factors,
       "the ids that each of its features has in a sample"},
      {"virtual", table.is_virtual, "whether it is a virtual table"},
      {"row_bytes", table.row_bytes, "the size of a row"},
      {"exact_rows", table.exact_rows,
       "if it was sampled, the largest cache whose counts are exact"},
      {"points", table.points, "the curve"},
      {"mrc_hist_counts", table.mrc_hist_counts,
       "the histogram of a long run's reuse distances that TorchRec takes"}};
}

Fields fields_of(const CurveResult& result) {
  return {{"batches", result.batches, "the trace's batches"},
          {"ranks", result.ranks, "the ranks that share the tables"},
          {"tables", result.tables, "each table's curve"},
          warnings_field(result.warnings)};
}

}  // namespace embsim
