#include <cmath>
#include <functional>

#include "app/report/describe.h"

namespace embsim::report {
namespace {

/// A column for each size that was chosen as a load factor, or else for each size.
Table miss_rate_table(const CurveResult& result, const std::string& title,
                      const std::function<std::string(const CurvePoint&)>& cell) {
  const auto has_factor = [](const CurvePoint& point) { return point.load_factor.has_value(); };
  const bool by_factor = std::ranges::any_of(result.tables.front().points, has_factor);
  Table table{"lr", {title + (by_factor ? " at load factor" : " with cache rows")}};
  for (const TableCurve& curve : result.tables) {
    std::vector<std::string>& row = add_row(table, {curve.name});
    std::vector<CurvePoint> points = curve.points;
    std::ranges::stable_sort(points, {}, &CurvePoint::load_factor);
    for (const CurvePoint& point : points) {
      if (has_factor(point) != by_factor) continue;
      row.push_back(cell(point));
      if (table.rows.size() > 1) continue;
      table.header.push_back(point.load_factor ? fmt::format("{}", *point.load_factor)
                                               : with_commas(point.cache_rows));
    }
  }
  return table;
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
  LineChart chart{"Steady misses per lookup by cache size", "cache rows", /*log_x=*/true};
  chart.left_out = quietest(result.tables);
  for (const TableCurve* table : busiest(result.tables)) {
    Series& series = chart.series.emplace_back(Series{table->name});
    for (const CurvePoint& point : table->points)
      series.add(point.cache_rows, point.steady_miss_rate.rate);
  }
  return {
      Paragraph{"In a long run, an LRU cache for each table would miss this share of the "
                "lookups. A ~ marks an estimate, where the trace is too short to fill the cache."},
      miss_rate_table(result, "steady", rate), miss_rate_table(result, "range", range), chart};
}

}  // namespace

Document describe(const CurveResult& result) {
  Table stats{"lr", {"table", "height", "expected_lookups", "cacheability", "cold misses"}};
  for (const TableCurve& table : result.tables) {
    add_row(stats, {table.name, table.height, table.expected_lookups,
                    fmt::format("{:.4g}", table.cacheability), percent(table.cold_miss_rate)});
  }
  LineChart chart{"Misses per lookup by cache size", "cache rows", /*log_x=*/true};
  chart.left_out = quietest(result.tables);
  for (const TableCurve* table : busiest(result.tables)) {
    Series& series = chart.series.emplace_back(Series{table->name});
    for (const CurvePoint& point : table->points) series.add(point.cache_rows, point.miss_rate);
  }
  const auto has_estimate = [](const TableCurve& table) {
    return std::ranges::any_of(table.points, &CurvePoint::steady_is_estimate);
  };
  Document document;
  if (std::ranges::any_of(result.tables, has_estimate)) document = describe_steady_state(result);
  const bool is_sampled = std::ranges::any_of(
      result.tables, [](const TableCurve& table) { return table.exact_rows.has_value(); });
  add_paragraph(document,
                "{} LRU cache for each table, over {}. Every lookup counts, and so do cold misses.",
                is_sampled ? "An" : "An exact", pluralize(result.batches, "batch", "batches"));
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
    document.emplace_back(Paragraph{
        "A virtual table's load factor is a share of its whole space of ids; see `cache_rows`."});
  if (result.ranks > 1)
    document.emplace_back(miss_rate_table(result, "on the worst rank", [](const CurvePoint& point) {
      return percent(point.worst_rank_miss_rate);
    }));
  document.insert(document.end(),
                  {chart,
                   Paragraph{"For TorchRec's EmbeddingOffloadStats, in the steady state and with "
                             "each id counted once a batch; the JSON has mrc_hist_counts."},
                   stats});
  return document;
}

}  // namespace embsim::report
