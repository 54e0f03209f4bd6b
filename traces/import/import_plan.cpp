#include "traces/import/import_plan.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <map>

#include "core/text.h"
#include "traces/format.h"

namespace embsim {
namespace {

using enum Field::Role;
using Names = std::vector<std::string>;

void require_options(const ImportOptions& options) {
  if (options.files.empty()) throw Error("import", "has no files to read", "name at least one");
  if (options.batch_size < 1) {
    throw Error("--batch-size", fmt::format("{} is not positive", options.batch_size),
                "give the number of samples in a batch");
  }
  if (options.rows && *options.rows < 1) {
    throw Error("--rows", fmt::format("{} is not positive", *options.rows),
                "give the tables' height, or leave it out to have it inferred");
  }
}

Names columns_for(Field::Role role, const std::vector<Field>& fields) {
  Names columns;
  for (const Field& field : fields) {
    if (field.role == role) columns.push_back(field.column);
  }
  return columns;
}

/// Those of --columns, or else those of the tables file.
Names id_columns(const ImportOptions& options, const std::vector<TableSettings>& given) {
  Names listed;
  for (const TableSettings& table : given) {
    for (const std::string& column : table.columns) {
      const std::string place =
          fmt::format("{}: column {}", options.tables_file.string(), in_quotes(column));
      if (std::ranges::count(listed, column) > 0)
        throw Error(place, "is listed twice", "a column feeds one table");
      if (!options.columns.empty() && std::ranges::count(options.columns, column) == 0) {
        throw Error(place, "is not among --columns", "add it there, or leave --columns out");
      }
      listed.push_back(column);
    }
  }
  return options.columns.empty() ? listed : options.columns;
}

void add_tables(const Names& columns, std::vector<TableSettings> given,
                const TableSettings& defaults, ImportPlan& plan) {
  std::map<std::string, std::size_t> entry_of;
  for (std::size_t entry = 0; entry < given.size(); ++entry) {
    for (const std::string& column : given[entry].columns) entry_of[column] = entry;
  }
  std::map<std::size_t, int> table_of_entry;
  for (const std::string& column : columns) {
    const std::string name(absl::StripAsciiWhitespace(column));
    const auto [entry, unlisted] = entry_of.emplace(column, given.size());
    if (unlisted) given.emplace_back(defaults).spec.name = name;
    const auto [table, is_new] = table_of_entry.emplace(entry->second, plan.tables.size());
    if (is_new) plan.tables.push_back(given[entry->second]);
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
std::vector<Field> named_fields(const ImportOptions& options) {
  std::vector<Field> fields{{label, options.label.value_or("")},
                            {timestamp, options.timestamp.value_or("")},
                            {bag_key, options.bag_by},
                            {sort_key, options.sort_by}};
  for (const std::string& column : options.dense.value_or(Names()))
    fields.push_back({dense, column});
  std::erase_if(fields, [](const Field& field) { return field.column.empty(); });
  return fields;
}

std::string abridged(const Names& names) {
  if (names.size() <= 4) return joined(names);
  return fmt::format("{}, {}, ... {}", names[0], names[1], names.back());
}

}  // namespace

bool ImportPlan::has(Field::Role role) const {
  return std::ranges::count(fields, role, &Field::role) > 0;
}

std::string ImportPlan::description() const {
  std::string text =
      fmt::format("{} as {}", sources.front().name, sources.front().layout.description);
  if (sources.size() > 1)
    text += fmt::format(", and after it the rows of {} more", sources.size() - 1);
  for (const auto& [role, what] : {std::pair(ids, "ids"),
                                   {weights, "weights"},
                                   {label, "labels"},
                                   {dense, "dense values"},
                                   {timestamp, "times"}}) {
    if (has(role)) text += fmt::format("; {} from {}", what, abridged(columns_for(role, fields)));
  }
  return text;
}

ImportPlan plan_import(const ImportOptions& options) {
  require_options(options);
  const TableSettings defaults{{.name = "", .rows = options.rows.value_or(0), .dim = options.dim},
                               options.ids};
  std::vector<TableSettings> given;
  if (!options.tables_file.empty()) given = read_tables_file(options.tables_file, defaults);
  Names columns = id_columns(options, given);
  const std::vector<Field> others = named_fields(options);
  Names wanted = columns;
  for (const Field& field : others) wanted.push_back(field.column);

  ImportPlan plan;
  plan.sources = open_sources(options, wanted);
  const Source& first = plan.sources.front();
  plan.criteo = first.layout.criteo;
  plan.hashes = plan.criteo && first.layout.format.starts_with("np");
  plan.prunes = first.layout.prunes;
  if (columns.empty()) columns = columns_for(ids, first.layout.defaults);
  if (columns.empty()) {
    throw Error(first.name, "which of its columns hold ids?",
                "pass --columns with some of " + first.layout.column_names());
  }
  add_tables(columns, std::move(given), defaults, plan);

  plan.fields.insert(plan.fields.end(), others.begin(), others.end());
  const auto is_overruled = [&](Field::Role role) {
    return role == ids || (role == label && options.label) || (role == dense && options.dense) ||
           (role == timestamp && options.timestamp);
  };
  for (const Field& field : first.layout.defaults) {
    if (!is_overruled(field.role)) plan.fields.push_back(field);
  }
  for (const auto& [role, why] : first.layout.passed_over) {
    if (!is_overruled(role) && !plan.has(role)) plan.notes.push_back(first.name + ": " + why);
  }
  return plan;
}

}  // namespace embsim
