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
