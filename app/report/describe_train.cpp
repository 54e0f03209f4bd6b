#include <numeric>

#include "app/report/describe.h"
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

Table tables_of(const TrainResult& result) {
  constexpr std::size_t kMostRanksShown = 4;
  Table table{"llrllr", {"table", "module", "rows", "placement", "sharding", "ranks"}};
  for (const auto& [spec, sharding, ranks] : result.tables) {
    add_row(
        table,
        {spec.name, spec.module, spec.module == Module::kv ? "-" : with_commas(spec.rows),
         spec.placement, sharding,
         ranks.size() > kMostRanksShown ? fmt::format("{} of them", ranks.size()) : joined(ranks)});
  }
  return table;
}

std::string words_for(const std::optional<RowFormat>& format) {
  if (!format) return "Rows as they were saved";
  if (format->bits == 16) return "fp16 rows";
  return fmt::format("int{} rows in the {} layout", format->bits, name_of(format->layout));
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
    const Series loss{"mean over the global batch", losses_of(result, 200)};
    document.emplace_back(losses);
    document.emplace_back(
        LineChart{"Loss", "steps", /*log_x=*/false, LineChart::Values::numbers, {loss}});
  }
  document.emplace_back(Paragraph{"Weights digest: " + result.weights_digest});
  add_notes(result.notes, document);
  return document;
}

Document describe(const InferResult& result) {
  Table tables{"llrrrrrrl",
               {"table", "module", "bytes", "lookups", "M a second", "max error", "relative",
                "unseen", "an unseen id reads"}};
  const auto add_counts = [&](const Cell& name, const Cell& module, const ServedCounts& counts,
                              const Cell& unseen_returns) {
    add_row(tables, {name, module, bytes(counts.bytes), counts.lookups,
                     fmt::format("{:.3g}", counts.lookups_per_second() / 1e6),
                     fmt::format("{:.3g}", counts.max_error), percent(counts.relative_error, 3),
                     percent(counts.unseen_rate()), unseen_returns});
  };
  BarChart errors{"Error relative to the output"};
  BarChart unseen{"Lookups of unseen ids"};
  for (const ServedTable& table : result.tables) {
    add_counts(table.name, table.module, table, table.unseen_returns);
    if (table.lookups == 0) continue;
    errors.bars.push_back({table.name, table.relative_error, percent(table.relative_error, 3)});
    unseen.bars.push_back({table.name, table.unseen_rate(), percent(table.unseen_rate())});
  }
  if (result.tables.size() > 1) add_counts("all", "", result, "");
  return {Paragraph{fmt::format(
              "{}, on {} of the {} backend: {} in place of {}. Batches {} to {} were served, at {} "
              "samples a second.",
              words_for(result.format), pluralize(result.shards, "shard"), result.backend,
              bytes(result.bytes), bytes(result.saved_bytes), result.first_batch,
              result.first_batch + result.batches - 1,
              with_commas(std::llround(static_cast<double>(result.samples) / result.seconds)))},
          tables, errors, unseen, Paragraph{"Output digest: " + result.output_digest}};
}

}  // namespace embsim::report
