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
  LineChart chart{"Loss", "steps", /*log_x=*/false, LineChart::Values::numbers, {loss}};
  if (const std::int64_t run = ceil_div(std::ssize(result.loss), kMostPoints); run > 1)
    chart.left_out = fmt::format("single steps, since each point is the mean of {}", run);
  return chart;
}

Table tables_of(const TrainResult& result) {
  constexpr std::size_t kMostRanksShown = 4;
  Table table{"llrllr", {"table", "module", "rows", "placement", "sharding", "ranks"}};
  for (const TrainResult::Table& trained : result.tables) {
    const auto& [spec, sharding, ranks, is_modulo, kv_slots] = trained;
    const std::int64_t rows = spec.module == Module::kv ? kv_slots : spec.rows;
    add_row(table, {spec.name, trained.module_name(), rows == 0 ? "-" : with_commas(rows),
                    spec.placement, sharding,
                    ranks.size() > kMostRanksShown ? fmt::format("{} of them", ranks.size())
                                                   : joined(ranks)});
  }
  return table;
}

}  // namespace

Document describe(const TrainResult& result) {
  Document document{
      Paragraph{fmt::format(
          "{} in {} on {} under {}{}. Labels come from {}.", pluralize(result.samples, "sample"),
          pluralize(std::ssize(result.loss), "step"), pluralize(result.ranks, "rank"),
          result.schedule,
          result.samples == 0 ? ""
                              : fmt::format(", at {} samples a second",
                                            with_commas(std::llround(result.samples_per_second()))),
          result.teacher ? "a seeded teacher model" : "the trace")},
      tables_of(result)};
  Table losses{"r", {"up to step", "mean loss"}};
  for (const Point& point : losses_of(result, 5))
    add_row(losses, {std::llround(point.x), fmt::format("{:.4f}", point.y)});
  if (!losses.rows.empty()) {
    document.emplace_back(losses);
    document.emplace_back(loss_chart(result));
  }
  if (result.holdout) {
    Table holdout{"r", {"held-out samples", "positive"}};
    extend_by_quality(holdout.header);
    extend_by_quality(
        add_row(holdout, {result.holdout->samples, percent(result.holdout->mean_label)}),
        *result.holdout);
    document.emplace_back(holdout);
  }
  if (!result.tiers.empty() && !result.loss.empty()) {
    Table tiers = tier_table({});
    add_tier_rows(tiers, {}, result.tiers, std::ssize(result.loss));
    document.emplace_back(tiers);
  }
  document.emplace_back(Paragraph{"Weights digest: " + result.weights_digest});
  add_notes(result.notes, document);
  return document;
}

}  // namespace embsim::report
