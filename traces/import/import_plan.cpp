#include "traces/import/import_plan.h"

#include <algorithm>
#include <map>

#include "core/text.h"
#include "traces/format.h"
#include "traces/import/delimited_reader.h"

namespace embsim {
namespace {

void require_options(const ImportOptions& options) {
  if (options.files.empty()) throw Error("import", "has no files to read", "name at least one");
  if (options.batch_size < 1) {
    throw Error("--batch-size", formatted("{} is not positive", options.batch_size),
                "give the number of samples in a batch");
  }
  if (options.rows && *options.rows < 1) {
    throw Error("--rows", formatted("{} is not positive", *options.rows),
                "give the tables' height, or leave it out to have it inferred");
  }
  if (options.columns.empty() && options.tables_file.empty()) {
    const DelimitedReader first(options.files.front(), options.delimiter);
    throw Error(options.files.front().string(), "which of its columns hold ids?",
                "pass --columns with some of " + first.column_names());
  }
}

}  // namespace

ImportPlan plan_import(const ImportOptions& options) {
  require_options(options);
  const TableSettings defaults{{.name = "", .rows = options.rows.value_or(0), .dim = options.dim},
                               options.ids};
  std::vector<TableSettings> given;
  if (!options.tables_file.empty()) given = read_tables_file(options.tables_file, defaults);

  std::vector<std::string> columns = options.columns;
  std::map<std::string, std::size_t> entry_of;
  for (std::size_t entry = 0; entry < given.size(); ++entry) {
    for (const std::string& column : given[entry].columns) {
      const std::string place =
          formatted("{}: column {}", options.tables_file.string(), in_quotes(column));
      if (!entry_of.emplace(column, entry).second) {
        throw Error(place, "is listed twice", "a column feeds one table");
      }
      if (options.columns.empty()) columns.push_back(column);
      if (std::find(columns.begin(), columns.end(), column) == columns.end()) {
        throw Error(place, "is not among --columns", "add it there, or leave --columns out");
      }
    }
  }

  ImportPlan plan;
  std::map<std::size_t, int> table_of_entry;
  for (const std::string& column : columns) {
    const auto [entry, unlisted] = entry_of.emplace(column, given.size());
    if (unlisted) given.emplace_back(defaults).spec.name = column;
    const auto [table, is_new] = table_of_entry.emplace(entry->second, plan.tables.size());
    if (is_new) plan.tables.push_back(given[entry->second]);
    plan.features.push_back({column, table->second});
  }

  // Refuse what is wrong with the tables now, not after a pass over the files.
  TraceSchema schema{.features = plan.features};
  for (const TableSettings& table : plan.tables) {
    schema.tables.push_back(table.spec);
    schema.tables.back().ids = table.ids.value_or(IdMode::dense);
  }
  trace_format::require_schema(schema, /*may_infer_rows=*/true);
  return plan;
}

}  // namespace embsim
