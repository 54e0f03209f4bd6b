#include "traces/import/tables_file.h"

#include "core/text.h"
#include "traces/format.h"
#include "traces/toml_file.h"

namespace embsim {
namespace {

constexpr const char* kHint = "docs/importing.md shows a tables file";

TableSettings read_table(const toml::table& entry, TableSettings table) {
  TableSpec& spec = table.spec;
  for (const auto& [key, value] : entry) {
    const Setting setting(key.str(), value);
    if (key == "name") {
      spec.name = setting.text();
    } else if (key == "columns") {
      table.columns = setting.texts();
    } else if (key == "rows") {
      spec.rows = setting.integer(1, trace_format::kMaxRows);
    } else if (key == "dim") {
      spec.dim = static_cast<int>(setting.integer(1, kMaxDim));
    } else if (key == "dtype") {
      spec.dtype = parse_float_dtype(setting.text(), setting.place());
    } else if (key == "pooling") {
      spec.pooling = setting.choice<Pooling>();
    } else if (key == "placement") {
      spec.placement = setting.choice<Placement>();
    } else if (key == "module") {
      spec.module = setting.choice<Module>();
    } else if (key == "ids") {
      table.ids = setting.choice<IdMode>();
    } else {
      throw Error(place_of(key.source()), in_quotes(key.str()) + " is not a setting of a table",
                  "they are name, columns, rows, dim, dtype, pooling, placement, module and ids");
    }
  }
  if (spec.name.empty()) throw Error(place_of(entry.source()), "the table has no name", kHint);
  if (table.columns.empty()) table.columns = {spec.name};
  return table;
}

}  // namespace

std::vector<TableSettings> read_tables_file(const std::filesystem::path& path,
                                            const TableSettings& defaults) {
  const toml::table root = read_toml(path, kHint);
  const toml::array* entries = root["table"].as_array();
  if (root.size() != 1 || entries == nullptr || !entries->is_array_of_tables()) {
    throw Error(path.string(), "must hold [[table]] entries and nothing else", kHint);
  }
  std::vector<TableSettings> tables;
  for (const toml::node& entry : *entries)
    tables.push_back(read_table(*entry.as_table(), defaults));
  return tables;
}

}  // namespace embsim
