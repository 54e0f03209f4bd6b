#include "app/report/describe.h"

namespace embsim::report {
namespace {

std::string words_for(const std::optional<RowFormat>& format) {
  if (!format) return "Rows as they were saved";
  if (format->bits == 16) return "fp16 rows";
  return fmt::format("int{} rows in the {} layout", format->bits, name_of(format->layout));
}

}  // namespace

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
    if (table.lookups == 0) {
      errors.left_out = unseen.left_out = "the tables that had no lookups";
      continue;
    }
    errors.bars.push_back({table.name, table.relative_error, percent(table.relative_error, 3)});
    unseen.bars.push_back({table.name, table.unseen_rate(), percent(table.unseen_rate())});
  }
  if (result.tables.size() > 1) add_counts("all", "", result, "");
  Document document{
      Paragraph{fmt::format(
          "{}, on {} of the {} backend: {} in place of {}. Batches {} to {} were served, at {} "
          "samples a second.",
          words_for(result.format), pluralize(result.shards, "shard"), result.backend,
          bytes(result.bytes), bytes(result.saved_bytes), result.first_batch,
          result.first_batch + result.batches - 1,
          with_commas(std::llround(static_cast<double>(result.samples) / result.seconds)))},
      tables, errors, unseen};
  if (result.quality && result.saved_quality) {
    add_paragraph(document,
                  "The whole model's quality on {}:", pluralize(result.quality->samples, "sample"));
    Table quality{"lr", {"rows", "bytes"}};
    extend_by_quality(quality.header);
    extend_by_quality(add_row(quality, {"as saved", bytes(result.saved_bytes)}),
                      *result.saved_quality);
    extend_by_quality(add_row(quality, {"as served", bytes(result.bytes)}), *result.quality);
    document.emplace_back(quality);
  }
  document.emplace_back(Paragraph{"Output digest: " + result.output_digest});
  return document;
}

}  // namespace embsim::report
