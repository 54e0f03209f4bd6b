#include "traces/import/import_plan.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>

#include <algorithm>
#include <map>
#include <set>

#include "core/base/fields.h"
#include "core/base/text.h"
#include "traces/format.h"

namespace embsim {
namespace {

using enum KeptColumn::Role;
using Names = std::vector<std::string>;

Names columns_for(KeptColumn::Role role, const std::vector<KeptColumn>& fields) {
  Names columns;
  for (const KeptColumn& field : fields) {
    if (field.role == role) columns.push_back(field.column);
  }
  return columns;
}

/// The `[[table]]` entries of the options' TOML file. Without that file there are none.
struct TablesFile {
  explicit TablesFile(const ImportOptions& options)
      : defaults{{.name = "", .rows = options.rows.value_or(0), .dim = options.dim}, options.ids} {
    if (options.tables_file.empty()) return;
    const Value root =
        Value::read_toml(options.tables_file, "docs/how-to/importing.md shows a tables file");
    root.allow_keys({"table"});
    const std::set<std::string> chosen(options.columns.begin(), options.columns.end());
    for (const Value& entry : root["table"].items()) {
      for (const std::string& column : add_entry(entry)) {
        const std::string place = options.tables_file.string() + ": column " + in_quotes(column);
        if (!entry_of.emplace(column, entries.size() - 1).second)
          throw Error(place, "is listed twice", "a column feeds one table");
        if (!chosen.empty() && !chosen.contains(column))
          throw Error(place, "is not among `columns`", "add it there, or leave `columns` out");
        columns.push_back(column);
      }
    }
  }

  /// Reads one entry, and returns its columns.
  Names add_entry(const Value& entry) {
    auto& [spec, mode] = entries.emplace_back(defaults);
    Names own{entry["name"].text()};
    if (own[0].empty()) throw entry.error("the table has no name");
    const Fields common =
        without(fields_of(spec), {"rows", "ids", "rows_inferred", "features", "padding_idx"});
    const Field rows = Field("rows", spec.rows, "").within(1, trace_format::kMaxRows);
    read_fields(entry, common + Fields{rows, {"ids", mode, ""}, {"columns", own, ""}});
    return own;
  }

  TableSettings defaults;  ///< The settings of a column, unless its entry has others.
  std::vector<TableSettings> entries;
  Names columns;  ///< The columns of all entries, in order.
  std::map<std::string, std::size_t> entry_of;
};

/// 2-4 stands for 2, 3 and 4, unless a column has that name.
Names with_ranges(const Names& columns, const Source& source) {
  Names all;
  for (const std::string& column : columns) {
    const std::size_t dash = column.find('-', 1);
    int first = 0;
    int last = 0;
    const bool is_range =
        dash != std::string::npos && absl::SimpleAtoi(column.substr(0, dash), &first) &&
        absl::SimpleAtoi(column.substr(dash + 1), &last) && first > 0 && first <= last &&
        last <= kMostColumns && !source.layout.find(column, source.name);
    if (!is_range) all.push_back(column);
    while (is_range && first <= last) all.push_back(std::to_string(first++));
  }
  return all;
}

void add_tables(const Names& columns, TablesFile file, ImportPlan& plan) {
  std::map<std::size_t, int> table_of_entry;
  for (const std::string& column : columns) {
    const std::string name(absl::StripAsciiWhitespace(column));
    const auto [entry, unlisted] = file.entry_of.emplace(column, file.entries.size());
    if (unlisted) file.entries.emplace_back(file.defaults).spec.name = name;
    const auto [table, is_new] = table_of_entry.emplace(entry->second, plan.tables.size());
    if (is_new) plan.tables.push_back(file.entries[entry->second]);
    plan.features.push_back({name, table->second});
    plan.fields.push_back({ids, name});
  }

  // Refuse what is wrong with the tables now, not after a pass over the files.
  TraceSchema schema{.features = plan.features};
  for (const TableSettings& table : plan.tables) {
    schema.tables.push_back(table.spec);
    schema.tables.back().ids = table.ids.value_or(IdMode::dense);
  }
  trace_format::require_schema(schema, /*may_infer_rows=*/true);
}

/// The fields beside the ids that the user has named.
std::vector<KeptColumn> named_fields(const ImportOptions& options) {
  std::vector<KeptColumn> fields{{label, options.label.value_or("")},
                                 {timestamp, options.timestamp.value_or("")},
                                 {bag_key, options.bag_by},
                                 {sort_key, options.sort_by}};
  for (const std::string& column : options.dense.value_or(Names()))
    fields.push_back({dense, column});
  std::erase_if(fields, [](const KeptColumn& field) { return field.column.empty(); });
  return fields;
}

/// The columns of a source that no field reads.
Names left_out(const Source& source, const std::vector<KeptColumn>& fields) {
  Names unused = source.layout.columns;
  for (const KeptColumn& field : fields) {
    if (const auto column = source.layout.find(field.column, source.name)) unused[*column].clear();
  }
  std::erase(unused, "");
  return unused;
}

std::string abridged(const Names& names) {
  if (names.size() <= 4) return joined(names);
  return fmt::format("{}, {}, ... {}", names[0], names[1], names.back());
}

}  // namespace

bool ImportPlan::has(KeptColumn::Role role) const {
  return std::ranges::count(fields, role, &KeptColumn::role) > 0;
}

std::string ImportPlan::description() const {
  std::string text = fmt::format("{} as {}", sources.front().name, layout().description);
  if (sources.size() > 1)
    text += fmt::format(", and after it the rows of {} more", sources.size() - 1);
  for (const auto& [role, what] : {std::pair(ids, layout().weighted ? "ids and weights" : "ids"),
                                   {label, "labels"},
                                   {dense, "dense values"},
                                   {timestamp, "times"}}) {
    if (has(role)) text += fmt::format("; {} from {}", what, abridged(columns_for(role, fields)));
  }
  const Names unused = left_out(sources.front(), fields);
  return unused.empty() ? text : text + "; left out " + some_of(unused);
}

Names ImportPlan::notes() const {
  Names all;
  std::set<std::string> known(layout().columns.begin(), layout().columns.end());
  for (const Source& source : sources) {
    all.insert(all.end(), source.layout.notes.begin(), source.layout.notes.end());
    Names more = left_out(source, fields);
    std::erase_if(more, [&](const std::string& column) { return known.contains(column); });
    known.insert(source.layout.columns.begin(), source.layout.columns.end());
    if (!more.empty()) all.push_back(fmt::format("{}: left out {}", source.name, some_of(more)));
    if (source.layout.description != layout().description)
      all.push_back(fmt::format("read {} as {}", source.name, source.layout.description));
  }
  return all;
}

ImportPlan::ImportPlan(const ImportOptions& given) : options(given) {
  if (options.files.empty()) throw Error("import", "has no files to read", "name at least one");
  require_bounds(options);
  TablesFile file(options);
  Names columns = options.columns.empty() ? file.columns : options.columns;
  Request request{options, columns};
  for (const KeptColumn& field : named_fields(options)) request.wanted.push_back(field.column);

  sources = open_sources(request);
  const Source& first = sources.front();
  for (const Source& source : sources) {
    if (source.layout.weighted != first.layout.weighted)
      throw Error(source.name, "differs from the first file in whether it has weights",
                  "import them apart");
  }
  columns = with_ranges(columns, first);
  if (columns.empty()) columns = columns_for(ids, first.layout.defaults);
  if (columns.empty()) {
    throw Error(first.name, "which of its columns hold ids?",
                "pass `columns` with some of " + some_of(first.layout.columns));
  }
  add_tables(columns, std::move(file), *this);

  for (const FeatureSpec& feature : features) {
    const auto column = first.layout.find(feature.name, first.name);
    const bool is_sequence =
        column && std::ranges::count(first.layout.sequences, first.layout.columns[*column]) > 0;
    list_separators.push_back(is_sequence ? options.list_separator.value_or(' ')
                                          : options.list_separator);
  }
  for (const KeptColumn& field : named_fields(options)) {
    for (const std::string& column : with_ranges({field.column}, first))
      fields.push_back({field.role, column});
  }
  for (const auto& [role, column] : first.layout.defaults) {
    if ((role == label && !options.label) || (role == dense && !options.dense) ||
        (role == timestamp && !options.timestamp))
      fields.push_back({role, column});
  }
}

}  // namespace embsim
