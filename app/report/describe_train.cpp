#include <numeric>

#include "app/report/describe.h"
#include "app/report/describe_tiers.h"
#include "core/portable/element_math.h"

namespace embsim::report {
namespace {

/// The mean loss of each of up to `most` runs of steps, by their last step.
std::vector<Point> losses_of(const TrainResult& result, std::int64_t most) {
  std::vector<Point> points;
  const std::int64_t steps = std::ssize(result.loss);
  for (std::int64_t first = 0, run = ceil_div(steps, most); first < steps; first += run) {
    const std::int64_t end = std::min(first + run, steps);
    points.push_back({static_cast<double>(result.first_step + end),
                      std::reduce(result.loss.begin() + first, result.loss.begin() + end) /
                          static_cast<double>(end - first)});
  }
  return points;
}

LineChart loss_chart(const TrainResult& result) {
  constexpr std::int64_t kMostPoints = 200;
  const Series loss{"mean over the global batch", losses_of(result, kMostPoints)};
  LineChart chart{.title = "Loss",
                  .x_label = "step",
                  .values = LineChart::Values::numbers,
                  .series = {loss},
                  .y_label = "log loss"};
  if (const std::int64_t run = ceil_div(std::ssize(result.loss), kMostPoints); run > 1)
    chart.left_out = fmt::format("single steps, since each point is the mean of {}", run);
  return chart;
}

Table tables_of(const TrainResult& result) {
  constexpr std::size_t kMostRanksShown = 4;
  Table table{"llrllr", {"table", "module", "rows", "placement", "sharding", "ranks"}};
  if (result.cache_rows > 0) table.header.emplace_back("load factor");
  for (const TrainResult::Table& trained : result.tables) {
    const auto& [spec, sharding, ranks, is_modulo, kv_slots, load_factor] = trained;
    const std::int64_t rows = spec.module == Module::kv ? kv_slots : spec.rows;
    add_row(table, {spec.name, trained.module_name(), rows == 0 ? "-" : with_commas(rows),
                    spec.placement, words_for(sharding),
                    ranks.size() > kMostRanksShown ? fmt::format("{} of them", ranks.size())
                                                   : joined(ranks)});
    if (result.cache_rows > 0)
      table.rows.back().push_back(load_factor ? fmt::format("{}", *load_factor) : "-");
  }
  return table;
}

/// The text shows the mean loss of up to so many runs of steps.
constexpr std::int64_t kLossesShown = 5;

Paragraph answer_of(const TrainResult& result) {
  std::string text = fmt::format("Ran {} on {}", pluralize(std::ssize(result.loss), "step"),
                                 pluralize(result.samples, "sample"));
  if (result.samples > 0)
    text += fmt::format(", at {} samples per second",
                        with_commas(std::llround(result.samples_per_second())));
  text += ".";
  if (const std::vector<Point> losses = losses_of(result, kLossesShown); losses.size() > 1)
    text += fmt::format(" The mean loss went from {:.4f} to {:.4f}.", losses.front().y,
                        losses.back().y);
  if (result.holdout && result.holdout->auc)
    text +=
        fmt::format(" On {}, the model's AUC is {:.4f}.",
                    pluralize(result.holdout->samples, "held-out sample"), *result.holdout->auc);
  return {text};
}

}  // namespace

Document describe(const TrainResult& result) {
  Document document{answer_of(result), tables_of(result)};
  Table losses{"r", {"up to step", "mean loss"}};
  for (const Point& point : losses_of(result, kLossesShown))
    add_row(losses, {std::llround(point.x), fmt::format("{:.4f}", point.y)});
  if (!losses.rows.empty()) {
    document.emplace_back(losses);
    document.emplace_back(loss_chart(result));
  }
  if (result.holdout) {
    Table holdout{"r", {"held-out samples", "positive labels"}};
    extend_by_quality(holdout.header);
    extend_by_quality(
        add_row(holdout, {result.holdout->samples, percent(result.holdout->mean_label)}),
        *result.holdout);
    document.insert(document.end(), {holdout, Paragraph{kQualityLegend}});
  }
  if (!result.tiers.empty() && !result.loss.empty()) {
    Table tiers = tier_table({});
    add_tier_rows(tiers, {}, result.tiers, std::ssize(result.loss));
    document.insert(document.end(), {Paragraph{kTierLegend}, tiers});
  }
  document.emplace_back(Paragraph{"Checksum of all weights: " + result.weights_digest});
  add_notes(result.notes, document);
  return document;
}

}  // namespace embsim::report
