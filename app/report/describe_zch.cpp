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
  Table table{"lr", {"module", "slots", "memory of the fullest rank", "skew"}};
  for (const ZchRun& run : result.results) {
    const std::int64_t fullest = std::ranges::max(run.ranks, {}, &ZchCounts::bytes).bytes;
    add_row(table, {run.module, run.slots, bytes(fullest), fmt::format("{:.2f}", run.shard_skew)});
  }
  return table;
}

void add_quality(const ZchResult& result, Document& document) {
  Table table{"lr", {"module", "slots", "memory", "lost"}};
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
                "A model was trained with each scheme, and scored on the trace's last {}. {}",
                pluralize(samples, "sample"), kQualityLegend);
  document.emplace_back(table);
}

void add_tiers(const ZchResult& result, Document& document) {
  Table table = tier_table({"kv's slots"});
  extend(table.header, {"IOPS", "written per day"});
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
  add_paragraph(document, "{} IOPS are the rows read or written per second.", kTierLegend);
  document.emplace_back(table);
}

Table totals(const ZchResult& result) {
  Table table{
      "lr",
      {"module", "slots", "lost", "collisions", "evictions", "came back", "live ids", "memory"},
      {},
      /*label_columns=*/2};
  for (const ZchRun& run : result.results) {
    add_row(table, {run.module, run.slots, percent(lost_rate(run)), percent(collision_rate(run)),
                    run.evictions, run.came_back, run.live_ids, bytes(run.bytes)});
  }
  return table;
}

/// A figure over time in the last runs, which are at the last size.
template <class Figure>
LineChart over_time(const ZchResult& result, const std::string& title, const std::string& unit,
                    LineChart::Values values, const Figure& figure) {
  LineChart chart{.title = title, .x_label = "batch", .values = values, .y_label = unit};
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
  LineChart chart{.title = "Lost lookups by size",
                  .x_label = "slots of each table",
                  .log_x = true,
                  .y_label = "share of lookups"};
  for (const auto& [module, by_slots] : rates) {
    Series& series = chart.series.emplace_back(Series{module});
    for (const auto& [slots, rate] : by_slots) series.add(slots, rate);
  }
  return chart;
}

std::int64_t size_of_run(const ZchRun& run) { return run.budget.value_or(run.slots); }

/// Says which schemes do best and worst at the size of the run `at`.
std::string verdict_at(const ZchResult& result, const ZchRun& at) {
  std::map<std::int64_t, std::vector<std::string>> by_lost;
  std::map<double, std::string> by_log_loss;
  for (const ZchRun& run : result.results) {
    if (size_of_run(run) != size_of_run(at)) continue;
    by_lost[run.lost_lookups].push_back(run.module);
    if (run.holdout) by_log_loss.emplace(run.holdout->log_loss, run.module);
  }
  const auto share = [&](const auto& entry) { return percent(ratio(entry.first, at.lookups)); };
  const auto& best = *by_lost.begin();
  const auto& worst = *by_lost.rbegin();
  std::string text =
      fmt::format("With {}, {} {} {}.",
                  at.budget ? bytes(*at.budget) + " for each rank"
                            : pluralize(at.slots, "slot") + " for each table",
                  listed(best.second), best.second.size() > 1 ? "lose" : "loses",
                  &best == &worst ? share(best) + " of the lookups"
                                  : fmt::format("the fewest lookups ({}), and {} the most ({})",
                                                share(best), listed(worst.second), share(worst)));
  if (by_log_loss.size() > 1)
    text += fmt::format(" The model with the lowest log loss is that of {}.",
                        by_log_loss.begin()->second);
  return text;
}

/// Compares the schemes at the smallest size and at the largest.
Paragraph answer_of(const ZchResult& result) {
  if (result.results.front().lookups == 0) return {"The trace has no lookups, so none is lost."};
  const auto [smallest, largest] = std::ranges::minmax_element(result.results, {}, size_of_run);
  return {
      verdict_at(result, *smallest) +
      (size_of_run(*smallest) == size_of_run(*largest) ? "" : " " + verdict_at(result, *largest)) +
      " A lookup is lost if it does not find its id's own trained row."};
}

}  // namespace

Document describe(const ZchResult& result) {
  using enum LineChart::Values;
  const ZchRun& first = result.results.front();
  Document document{answer_of(result), totals(result)};
  add_paragraph(document,
                "Lost and collisions are shares of all {} of {}. Lost are the collisions, which "
                "read another id's row, and the lookups of ids that came back after an eviction or "
                "were not admitted. Live ids own a row at the end.",
                pluralize(first.lookups, "lookup"), pluralize(std::ssize(first.tables), "table"));
  if (result.ranks > 1) {
    add_paragraph(document, "The skew is the busiest rank's lookups over the mean of all ranks:");
    document.emplace_back(by_rank(result));
  }
  add_tiers(result, document);
  add_quality(result, document);
  if (const LineChart sizes = by_size(result);
      !sizes.series.empty() && sizes.series.front().points.size() > 1)
    document.emplace_back(sizes);
  document.insert(
      document.end(),
      {over_time(result, "Lost lookups over time", "share of lookups", rates, lost_rate),
       over_time(result, "Collisions over time", "share of lookups", rates, collision_rate),
       over_time(result, "Live ids over time", "ids that own a row", counts, &ZchCounts::live_ids),
       over_time(result, "Evictions over time", "evictions in each period", counts,
                 &ZchCounts::evictions),
       over_time(result, "Evicted ids that came back, over time", "ids in each period", counts,
                 &ZchCounts::came_back)});
  return document;
}

}  // namespace embsim::report
