#include <set>

#include "app/report/describe.h"

namespace embsim::report {
namespace {

bool is_dense(const ServedTable& table) { return table.module == Module::dense; }

/// An error has no relative size if every output should be zero.
bool has_relative_error(const ServedCounts& counts) { return std::isfinite(counts.relative_error); }

Paragraph answer_of(const InferResult& result) {
  std::string text = fmt::format(
      "As served, the tables take {} in place of {}, and their output {}. Of the lookups, {} are "
      "of ids {}.",
      bytes(result.bytes), bytes(result.saved_bytes),
      has_relative_error(result) ? "has a relative error of " + percent(result.relative_error, 3)
                                 : "is nothing but error",
      percent(result.unseen_rate()),
      std::ranges::all_of(result.tables, is_dense) ? "beyond their table's height"
                                                   : "that have no row of their own");
  if (result.quality && result.quality->auc && result.saved_quality && result.saved_quality->auc)
    text += fmt::format(" The model's AUC goes from {:.4f} to {:.4f}.", *result.saved_quality->auc,
                        *result.quality->auc);
  return {text + fmt::format(" Serving ran at {} samples per second.",
                             with_commas(std::llround(static_cast<double>(result.samples) /
                                                      result.seconds)))};
}

Paragraph legend_of(const InferResult& result) {
  std::set<std::string> reads;
  for (const ServedTable& table : result.tables)
    reads.insert(fmt::format("{} in {} tables", table.unseen_returns, name_of(table.module)));
  std::string text =
      "Errors are those of the pooled output, against the saved rows. The relative error is the "
      "norm of all errors over that of all outputs.";
  if (!std::ranges::all_of(result.tables, has_relative_error))
    text += " It is left out where every output should be zero.";
  text += fmt::format(" An id is unseen if it has no row of its own, and then reads {}.",
                      listed(reads));
  if (std::ranges::any_of(result.tables, is_dense))
    text +=
        " A dense table has a row for every id within its height, so those never count as unseen, "
        "even if training never met them.";
  return {text};
}

}  // namespace

Document describe(const InferResult& result) {
  Table tables{"llr",
               {"table", "module", "memory", "lookups", "lookups per second", "max error",
                "relative error", "unseen ids"}};
  const auto add_counts = [&](const Cell& name, const Cell& module, const ServedCounts& counts) {
    add_row(tables,
            {name, module, bytes(counts.bytes), counts.lookups,
             counts.lookups == 0 ? "-"
                                 : fmt::format("{:.3g} million", counts.lookups_per_second() / 1e6),
             fmt::format("{:.3g}", counts.max_error),
             has_relative_error(counts) ? percent(counts.relative_error, 3) : "-",
             percent(counts.unseen_rate())});
  };
  BarChart errors{.title = "Error relative to the output", .x_label = "relative error"};
  BarChart unseen{.title = "Lookups of unseen ids", .x_label = "share of lookups"};
  for (const ServedTable& table : result.tables) {
    add_counts(table.name, table.module, table);
    if (table.lookups == 0) {
      errors.left_out = unseen.left_out = "the tables that had no lookups";
      continue;
    }
    errors.bars.push_back(has_relative_error(table) ? Bar{table.name, table.relative_error,
                                                          percent(table.relative_error, 3)}
                                                    : Bar{table.name, 0, "nothing but error"});
    unseen.bars.push_back({table.name, table.unseen_rate(), percent(table.unseen_rate())});
  }
  if (result.tables.size() > 1) add_counts("all", "", result);
  Document document{answer_of(result), tables, legend_of(result), errors, unseen};
  if (result.quality && result.saved_quality) {
    add_paragraph(document, "The whole model's quality on {}. {}",
                  pluralize(result.quality->samples, "sample"), kQualityLegend);
    Table quality{"lr", {"rows", "memory"}};
    extend_by_quality(quality.header);
    extend_by_quality(add_row(quality, {"as saved", bytes(result.saved_bytes)}),
                      *result.saved_quality);
    extend_by_quality(add_row(quality, {"as served", bytes(result.bytes)}), *result.quality);
    document.emplace_back(quality);
  }
  document.emplace_back(Paragraph{"Checksum of all outputs: " + result.output_digest});
  return document;
}

}  // namespace embsim::report
