#include "app/report/describe.h"

namespace embsim::report {
namespace {

/// A column for each size that was chosen as a load factor, or else for each size.
Table miss_rate_table(const CurveResult& result, const std::string& title,
                      double CurvePoint::*rate) {
  const auto has_factor = [](const CurvePoint& point) { return point.load_factor.has_value(); };
  const bool by_factor = std::ranges::any_of(result.tables.front().points, has_factor);
  Table table{"lr", {title + (by_factor ? " at load factor" : " with cache rows")}};
  for (const TableCurve& curve : result.tables) {
    std::vector<std::string>& row = add_row(table, {curve.name});
    std::vector<CurvePoint> points = curve.points;
    std::ranges::stable_sort(points, {}, &CurvePoint::load_factor);
    for (const CurvePoint& point : points) {
      if (has_factor(point) != by_factor) continue;
      row.push_back(percent(point.*rate));
      if (table.rows.size() > 1) continue;
      table.header.push_back(point.load_factor ? fmt::format("{}", *point.load_factor)
                                               : with_commas(point.cache_rows));
    }
  }
  return table;
}

std::string title_of(const PlanTrial& trial) {
  if (trial.replay.load_factor) return fmt::format("all cached at {}", *trial.replay.load_factor);
  return trial.name == "merged" ? "a factor for each, merged" : "a factor and a TBE for each";
}

}  // namespace

Document describe(const CurveResult& result) {
  Table stats{"lr", {"table", "height", "expected_lookups", "cacheability", "cold misses"}};
  for (const TableCurve& table : result.tables) {
    add_row(stats, {table.name, table.height, table.expected_lookups,
                    fmt::format("{:.4g}", table.cacheability), percent(table.cold_miss_rate)});
  }
  LineChart chart{"Misses per lookup by cache size", "cache rows", /*log_x=*/true};
  for (const TableCurve* table : busiest(result.tables)) {
    Series& series = chart.series.emplace_back(Series{table->name});
    for (const CurvePoint& point : table->points) series.add(point.cache_rows, point.miss_rate);
  }
  Document document{
      Paragraph{fmt::format(
          "An exact LRU cache for each table, over {}. Every lookup counts, and so do cold misses.",
          pluralize(result.batches, "batch", "batches"))},
      miss_rate_table(result, "misses", &CurvePoint::miss_rate)};
  if (std::ranges::any_of(result.tables, &TableCurve::is_virtual))
    document.emplace_back(Paragraph{
        "A virtual table's load factor is a share of its whole space of ids; see `cache_rows`."});
  if (result.ranks > 1)
    document.emplace_back(
        miss_rate_table(result, "on the worst rank", &CurvePoint::worst_rank_miss_rate));
  document.insert(document.end(), {chart,
                                   Paragraph{"For TorchRec's EmbeddingOffloadStats, with each id "
                                             "counted once a batch; the JSON has mrc_hist_counts."},
                                   stats});
  return document;
}

Document describe(const PlanResult& result) {
  Table tables{"llllr", {"table", "sharding", "ranks", "placement", "load factor", "HBM"}};
  for (const TablePlan& table : result.tables) {
    add_row(
        tables,
        {table.name, table.sharding,
         table.ranks.size() > 4 ? pluralize(std::ssize(table.ranks), "rank") : joined(table.ranks),
         table.placement,
         table.placement == Placement::cached ? fmt::format("{}", table.cache_load_factor) : "-",
         bytes(table.bytes)});
  }
  Table trials{"lr",
               {"replayed through fbgemm-lru", "HBM a rank", "hits in caches", "host link a batch",
                "on the worst rank"}};
  BarChart chart{"Bytes over the host link a batch, both ways"};
  for (const PlanTrial& trial : result.trials) {
    const CacheResult& replay = trial.replay;
    add_row(trials, {title_of(trial) + (&trial == &result.trials[result.chosen] ? " (chosen)" : ""),
                     bytes(trial.bytes) + (trial.fits ? "" : " (too much)"),
                     percent(replay.hit_rate()), bytes_per(replay.link_bytes(), result.batches),
                     bytes_per(replay.ranks[replay.worst_rank()].link_bytes(), result.batches)});
    chart.bars.push_back({title_of(trial), static_cast<double>(replay.link_bytes()),
                          bytes_per(replay.link_bytes(), result.batches)});
  }
  const bool on_device = std::ranges::count(result.tables, Placement::device,
                                            &TablePlan::placement) == std::ssize(result.tables);
  Document document{
      Paragraph{fmt::format("The plan takes {} of each rank's {} at most. {}", bytes(result.bytes),
                            bytes(result.budget),
                            on_device ? "All tables fit in HBM, so none needs a cache."
                            : result.one_tbe_per_table ? "Give each table a TBE of its own."
                                                       : "Let TorchRec merge the load factors.")},
      tables, trials, chart};
  add_notes(result.notes, document);
  document.emplace_back(Code{result.fused_params});
  return document;
}

}  // namespace embsim::report
