#include "core/base/fields.h"
#include "traces/format.h"
#include "traces/import/import_plan.h"

namespace embsim {

std::vector<TableSettings> read_tables_file(const std::filesystem::path& path,
                                            const TableSettings& defaults) {
  const Value root = Value::read_toml(path, "docs/how-to/importing.md shows a tables file");
  root.allow_keys({"table"});
  std::vector<TableSettings> tables;
  for (const Value& entry : root["table"].items()) {
    auto& [spec, ids, columns] = tables.emplace_back(defaults);
    columns = {entry["name"].text()};
    if (columns[0].empty()) throw entry.error("the table has no name");
    read_fields(entry, without(fields_of(spec),
                               {"rows", "ids", "rows_inferred", "features", "padding_idx"}) +
                           Fields{Field("rows", spec.rows, "").within(1, trace_format::kMaxRows),
                                  {"ids", ids, ""},
                                  {"columns", columns, ""}});
  }
  return tables;
}

}  // namespace embsim
