#include <cmath>
#include <functional>

#include "app/report/describe.h"
#include "runtime/sharding/sharding_plan.h"

namespace embsim::report {
namespace {

/// The points that the text shows: those chosen as load factors, or all if there are none such.
std::vector<CurvePoint> shown_points(const TableCurve& curve) {
  std::vector<CurvePoint> points = curve.points;
  std::erase_if(points, [](const CurvePoint& point) { return !point.load_factor; });
  std::ranges::stable_sort(points, {}, &CurvePoint::load_factor);
  return points.empty() ? curve.points : points;
}

Table miss_rate_table(const CurveResult& result, const std::string& title,
                      const std::function<std::string(const CurvePoint&)>& cell) {
  Table table{"lr", {title}};
  for (const CurvePoint& point : shown_points(result.tables.front())) {
    table.header.front() = title + (point.load_factor ? " at load factor" : " with cache rows");
    table.header.push_back(point.load_factor ? fmt::format("{}", *point.load_factor)
                                             : with_commas(point.cache_rows));
  }
  for (const TableCurve& curve : result.tables) {
    std::vector<std::string>& row = add_row(table, {curve.name});
    std::ranges::transform(shown_points(curve), std::back_inserter(row), cell);
  }
  return table;
}

/// Gives the miss rate at the load factor that is nearest to FBGEMM's default, or at the last size.
Paragraph answer_of(const CurveResult& result, bool is_steady) {
  double lookups = 0;
  double misses = 0;
  std::pair<double, std::string> worst;
  CurvePoint point;
  for (const TableCurve& table : result.tables) {
    if (table.lookups == 0) continue;
    const std::vector<CurvePoint> points = shown_points(table);
    point =
        *std::ranges::min_element(points.rbegin(), points.rend(), {}, [](const CurvePoint& one) {
          return std::abs(one.load_factor.value_or(0) - ShardingPlan::kDefaultLoadFactor);
        });
    const double rate = is_steady ? point.steady_miss_rate.rate : point.miss_rate;
    lookups += static_cast<double>(table.lookups);
    misses += rate * static_cast<double>(table.lookups);
    worst = std::max(worst, {rate, table.name});
  }
  if (lookups == 0) return {"The trace has no lookups, so there are no misses."};
  return {fmt::format("If each table has an LRU cache of {}, {} of all lookups miss{}.{}",
                      point.load_factor ? fmt::format("{:g}% of its rows (load factor {})",
                                                      100 * *point.load_factor, *point.load_factor)
                                        : pluralize(point.cache_rows, "row"),
                      percent(misses / lookups, 1), is_steady ? " in a long run" : "",
                      result.tables.size() > 1 ? fmt::format(" The table {} misses most, with {}.",
                                                             worst.second, percent(worst.first, 1))
                                               : "")};
}

/// What a long run would see, for a trace that is too short for some of the sizes.
Document describe_steady_state(const CurveResult& result) {
  const auto rate = [](const CurvePoint& point) {
    return (point.steady_is_estimate ? "~" : "") + percent(point.steady_miss_rate.rate, 1);
  };
  const auto range = [](const CurvePoint& point) {
    return fmt::format("{}-{}%", std::floor(100 * point.steady_miss_rate.low),
                       std::ceil(100 * point.steady_miss_rate.high));
  };
  LineChart chart{.title = "Steady misses per lookup by cache size",
                  .x_label = "cache rows",
                  .log_x = true,
                  .y_label = "miss rate"};
  chart.left_out = quietest(result.tables);
  for (const TableCurve* table : busiest(result.tables)) {
    Series& series = chart.series.emplace_back(Series{table->name});
    for (const CurvePoint& point : table->points)
      series.add(point.cache_rows, point.steady_miss_rate.rate);
  }
  return {
      Paragraph{
          "The share of the lookups that would miss in a long run, and the range in which it "
          "probably lies. A ~ marks an estimate, where the trace is too short to fill the cache."},
      miss_rate_table(result, "steady misses", rate),
      miss_rate_table(result, "likely range", range), chart};
}

}  // namespace

Document describe(const CurveResult& result) {
  Table stats{"lr", {"table", "height", "expected_lookups", "cacheability", "cold misses"}};
  for (const TableCurve& table : result.tables) {
    add_row(stats, {table.name, table.height, table.expected_lookups,
                    fmt::format("{:.4g}", table.cacheability), percent(table.cold_miss_rate)});
  }
  LineChart chart{.title = "Misses per lookup by cache size",
                  .x_label = "cache rows",
                  .log_x = true,
                  .y_label = "miss rate"};
  chart.left_out = quietest(result.tables);
  for (const TableCurve* table : busiest(result.tables)) {
    Series& series = chart.series.emplace_back(Series{table->name});
    for (const CurvePoint& point : table->points) series.add(point.cache_rows, point.miss_rate);
  }
  const auto has_estimate = [](const TableCurve& table) {
    return std::ranges::any_of(table.points, &CurvePoint::steady_is_estimate);
  };
  const bool is_short = std::ranges::any_of(result.tables, has_estimate);
  Document document{answer_of(result, is_short)};
  if (is_short) std::ranges::move(describe_steady_state(result), std::back_inserter(document));
  const bool is_sampled = std::ranges::any_of(
      result.tables, [](const TableCurve& table) { return table.exact_rows.has_value(); });
  add_paragraph(
      document,
      "The share of the lookups that miss in the trace itself, where the caches start empty:");
  document.emplace_back(miss_rate_table(
      result, "misses", [](const CurvePoint& point) { return percent(point.miss_rate); }));
  if (is_sampled) {
    document.emplace_back(
        Paragraph{"Large tables were sampled to fit in `max_memory`. Their rates may be off by "
                  "this much, either way."});
    document.emplace_back(miss_rate_table(
        result, "error", [](const CurvePoint& point) { return percent(point.miss_rate_error); }));
  }
  if (std::ranges::any_of(result.tables, &TableCurve::is_virtual))
    document.emplace_back(
        Paragraph{"A virtual table's load factor is a share of its whole space of ids, so give its "
                  "sizes as `cache_rows`."});
  if (result.ranks > 1)
    document.emplace_back(miss_rate_table(
        result, "worst rank's misses",
        [](const CurvePoint& point) { return percent(point.worst_rank_miss_rate); }));
  document.insert(
      document.end(),
      {chart,
       Paragraph{
           "For TorchRec's EmbeddingOffloadStats: expected_lookups is the distinct ids in a batch, "
           "and cacheability the area under the miss curve, so lower is better. The JSON adds "
           "mrc_hist_counts. Cold misses are the ids' first uses, which no cache avoids. Their "
           "share counts an id once in each batch, so it can exceed the miss rates above, which "
           "count every lookup."},
       stats});
  return document;
}

}  // namespace embsim::report
