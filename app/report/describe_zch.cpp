#include <cmath>
#include <functional>
#include <map>
#include <span>

#include "app/report/describe.h"
#include "app/report/describe_tiers.h"

namespace embsim::report {
namespace {

std::string title_of(const ZchRun& run) {
  return fmt::format("{}, {} slots", run.module, with_commas(run.slots));
}

double collision_rate(const ZchCounts& counts) { return ratio(counts.collisions, counts.lookups); }
double lost_rate(const ZchCounts& counts) { return ratio(counts.lost_lookups, counts.lookups); }

Table by_rank(const ZchResult& result) {
  Table table{"lr", {"module", "slots", "on the fullest rank", "shard skew"}};
  for (const ZchRun& run : result.results) {
    const std::int64_t fullest = std::ranges::max(run.ranks, {}, &ZchCounts::bytes).bytes;
    add_row(table, {run.module, run.slots, bytes(fullest), fmt::format("{:.2f}", run.shard_skew)});
  }
  return table;
}

void add_quality(const ZchResult& result, Document& document) {
  Table table{"lr", {"module", "slots", "bytes", "lost"}};
  extend_by_quality(table.header);
  std::int64_t samples = 0;
  for (const ZchRun& run : result.results) {
    if (!run.holdout) continue;
    samples = run.holdout->samples;
    extend_by_quality(
        add_row(table, {run.module, run.slots, bytes(run.bytes), percent(lost_rate(run))}),
        *run.holdout);
  }
  if (table.rows.empty()) return;
  add_paragraph(document,
                "A model was trained with each scheme, and scored on the trace's last {}. NE is "
                "the normalised entropy, for which less is better.",
                pluralize(samples, "sample"));
  document.emplace_back(table);
}

void add_tiers(const ZchResult& result, Document& document) {
  Table table = tier_table({"kv with slots"});
  extend(table.header, {"IOPS", "written a day"});
  for (const ZchRun& run : result.results) {
    add_tier_rows(table, {with_commas(run.slots)}, run.tiers, result.batches);
    if (run.tiers.empty()) continue;
    for (auto& row : std::span(table.rows).last(run.tiers.size()).first(run.tiers.size() - 1))
      extend(row, {"", ""});
    const TierCounts& ssd = run.tiers.back();
    extend(table.rows.back(), {std::llround(ssd.iops(result.seconds())),
                               in_bytes(ssd.bytes_written_a_day(result.seconds()))});
  }
  if (table.rows.empty()) return;
  add_paragraph(document,
                "Each tier is asked for the rows that the one above it lacks. The SSD's misses are "
                "ids without a row, and its rates are for batches of {:g} ms (`step_us`).",
                result.step_us / 1000);
  document.emplace_back(table);
}

Table totals(const ZchResult& result) {
  Table table{
      "lr",
      {"module", "slots", "lost", "collisions", "evictions", "came back", "live ids", "bytes"}};
  for (const ZchRun& run : result.results) {
    add_row(table, {run.module, run.slots, percent(lost_rate(run)), percent(collision_rate(run)),
                    run.evictions, run.came_back, run.live_ids, bytes(run.bytes)});
  }
  return table;
}

/// A figure over time in the last runs, which are at the last size.
template <class Figure>
LineChart over_time(const ZchResult& result, const std::string& title, LineChart::Values values,
                    const Figure& figure) {
  LineChart chart{title, "batches", /*log_x=*/false, values};
  if (result.results.size() > kSeriesColours)
    chart.left_out = fmt::format("the first {} of the {} results",
                                 result.results.size() - kSeriesColours, result.results.size());
  for (const ZchRun& run :
       std::span(result.results).last(std::min(kSeriesColours, result.results.size()))) {
    Series& series = chart.series.emplace_back(Series{title_of(run)});
    for (const ZchPeriod& period : run.history)
      series.add(period.first_batch + period.batches,
                 static_cast<double>(std::invoke(figure, period)));
  }
  return chart;
}

LineChart by_size(const ZchResult& result) {
  std::map<std::string, std::map<std::int64_t, double>> rates;
  for (const ZchRun& run : result.results) {
    if (run.lookups > 0) rates[run.module][run.slots] = lost_rate(run);
  }
  LineChart chart{"Lost lookups by size", "slots", /*log_x=*/true};
  for (const auto& [module, by_slots] : rates) {
    Series& series = chart.series.emplace_back(Series{module});
    for (const auto& [slots, rate] : by_slots) series.add(slots, rate);
  }
  return chart;
}

}  // namespace

Document describe(const ZchResult& result) {
  using enum LineChart::Values;
  const ZchRun& first = result.results.front();
  Document document{
      Paragraph{fmt::format(
          "{} of {} in {}, on {}. Slots are each table's. A lookup is lost if it does not find "
          "its id's own trained row: it collides, and reads a row that the id does not own, or the "
          "id was evicted and starts a new row, or it is not admitted.",
          pluralize(first.lookups, "lookup"), pluralize(std::ssize(first.tables), "table"),
          pluralize(result.batches, "batch", "batches"), pluralize(result.ranks, "rank"))},
      totals(result)};
  if (result.ranks > 1) document.emplace_back(by_rank(result));
  add_tiers(result, document);
  add_quality(result, document);
  if (const LineChart sizes = by_size(result);
      !sizes.series.empty() && sizes.series.front().points.size() > 1)
    document.emplace_back(sizes);
  document.insert(
      document.end(),
      {over_time(result, "Lost lookups over time", rates, lost_rate),
       over_time(result, "Collisions over time", rates, collision_rate),
       over_time(result, "Live ids over time", counts, &ZchCounts::live_ids),
       over_time(result, "Evictions over time", counts, &ZchCounts::evictions),
       over_time(result, "Evicted ids that came back, over time", counts, &ZchCounts::came_back)});
  return document;
}

}  // namespace embsim::report
