#include <set>

#include "app/report/describe.h"

namespace embsim::report {
namespace {

Table locality_table(const TraceStats& stats) {
  Table table{"lr",
              {"table", "empty bags", "longest bag", "top 1% of ids", "top 10%", "Zipf fit",
               "ids per batch", "at most"}};
  for (const TableStats& entry : stats.tables) {
    const Locality locality = entry.locality.value_or(Locality());
    add_row(
        table,
        {entry.table.name, percent(ratio(locality.empty_bags, entry.bags), 1), locality.longest_bag,
         percent(locality.top_1_percent_share, 1), percent(locality.top_10_percent_share, 1),
         locality.zipf_exponent ? fmt::format("{:.2f}", *locality.zipf_exponent) : "-",
         std::llround(locality.mean_distinct_per_batch), locality.most_distinct_per_batch});
  }
  return table;
}

/// How often ids are used, over all tables.
Table reuse_table(const TraceStats& stats) {
  std::vector<ReuseBin> bins;
  ReuseBin all;
  for (const TableStats& entry : stats.tables) {
    if (!entry.locality) continue;
    bins.resize(entry.locality->reuse.size());
    for (auto sum = bins.begin(); const ReuseBin& bin : entry.locality->reuse) {
      *sum = {bin.fewest_uses, bin.most_uses, sum->ids + bin.ids, sum->lookups + bin.lookups};
      ++sum;
    }
    all.ids += entry.distinct_ids;
    all.lookups += entry.lookups;
  }
  while (!bins.empty() && bins.back().ids == 0) bins.pop_back();
  Table table{"lr", {"uses of an id", "share of ids", "share of lookups"}};
  for (const auto& [fewest, most, ids, lookups] : bins) {
    const std::string end = !most ? " or more" : *most > fewest ? " to " + with_commas(*most) : "";
    add_row(table, {with_commas(fewest) + end, percent(ratio(ids, all.ids), 1),
                    percent(ratio(lookups, all.lookups), 1)});
  }
  return table;
}

void add_locality_charts(const TraceStats& stats, Document& document) {
  LineChart reuse{"Share of lookups by how often their id is used", "uses of an id, at least",
                  /*log_x=*/true};
  LineChart working_set{.title = "Working set: distinct ids in each run of batches",
                        .x_label = "batch",
                        .values = LineChart::Values::counts};
  LineChart growth{
      .title = "Distinct ids so far", .x_label = "batch", .values = LineChart::Values::counts};
  for (const TableStats* entry : busiest(stats.tables)) {
    if (!entry->locality) continue;
    for (LineChart* chart : {&reuse, &working_set, &growth})
      chart->series.push_back({entry->table.name});
    for (const ReuseBin& bin : entry->locality->reuse) {
      reuse.series.back().add(bin.fewest_uses, ratio(bin.lookups, entry->lookups));
    }
    for (const WorkingSet& run : entry->locality->working_set) {
      working_set.series.back().add(run.batches, static_cast<double>(run.distinct_ids));
      growth.series.back().add(run.batches, static_cast<double>(run.ids_so_far));
    }
  }
  reuse.y_label = "share of lookups";
  working_set.y_label = growth.y_label = "distinct ids";
  reuse.left_out = working_set.left_out = growth.left_out = quietest(stats.tables);
  document.insert(document.end(), {reuse, working_set, growth});
}

void explain_id_modes(const TraceStats& stats, Document& document) {
  constexpr std::array kMeanings{
      R"("identity" means that an id is its own row)",
      R"("modulo" means that an id's row is the id modulo the table's height)",
      R"("dense" means that each new id gets the next free row)",
      R"("checked" means that an id is its own row, or reads row 0 if it is out of range)"};
  std::set<std::string_view> used;
  for (const TableStats& entry : stats.tables)
    used.insert(kMeanings.at(static_cast<std::size_t>(entry.table.ids)));
  add_paragraph(document, R"(In the column "id to row", {}.)", joined(used, "; "));
}

}  // namespace

Document describe(const TraceStats& stats) {
  Table table{
      "lrrllr",
      {"table", "rows", "width", "type", "id to row", "lookups", "ids per bag", "distinct ids"}};
  BarChart chart{.title = "Lookups by table", .x_label = "lookups"};
  std::int64_t lookups = 0;
  for (const TableStats& entry : stats.tables) {
    const TableSpec& spec = entry.table;
    add_row(table, {spec.name, spec.rows, std::to_string(spec.dim), type_name(spec), spec.ids,
                    entry.lookups,
                    entry.bags == 0 ? "-" : fmt::format("{:.1f}", ratio(entry.lookups, entry.bags)),
                    entry.distinct_ids});
    chart.bars.push_back(
        {spec.name, static_cast<double>(entry.lookups), with_commas(entry.lookups)});
    lookups += entry.lookups;
  }
  Document document{
      Paragraph{
          fmt::format("The trace has {} in {}, with {} of {}.", pluralize(stats.samples, "sample"),
                      pluralize(stats.batches, "batch", "batches"), pluralize(lookups, "lookup"),
                      pluralize(std::ssize(stats.tables), "table"))},
      table, chart};
  explain_id_modes(stats, document);
  for (const TableStats& entry : stats.tables) {
    if (entry.out_of_range > 0)
      add_paragraph(document, "Ids outside the table {} went to row 0 in {}.",
                    in_quotes(entry.table.name), pluralize(entry.out_of_range, "lookup"));
  }
  if (stats.tables.front().locality) {
    document.insert(
        document.end(),
        {Paragraph{"How skewed the ids are. \"Top 1% of ids\" is the share of the lookups that go "
                   "to the most popular 1%. The Zipf fit is the exponent of their popularity. Ids "
                   "per batch counts each id once."},
         locality_table(stats), Paragraph{"How often an id is used, over all tables:"},
         reuse_table(stats)});
    add_locality_charts(stats, document);
  }
  return document;
}

Document describe(const ExportResult& result) {
  Table table{"l", {"file"}};
  for (const std::filesystem::path& file : result.files) add_row(table, {file.string()});
  return {Paragraph{fmt::format("Wrote the trace's lookups to {}, with rows in place of raw ids.",
                                pluralize(std::ssize(result.files), "file"))},
          table};
}

}  // namespace embsim::report
