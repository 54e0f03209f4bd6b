#include "traces/import/tables_file.h"

#include <toml++/toml.h>

#include "core/files.h"
#include "core/names.h"
#include "core/text.h"
#include "traces/format.h"

namespace embsim {
namespace {

constexpr const char* kHint = "docs/traces.md shows a tables file";

std::string place_of(const toml::source_region& source) {
  return formatted("{}:{}", source.path ? *source.path : "", source.begin.line);
}

/// The value of one key.
class Setting {
 public:
  Setting(std::string_view key, const toml::node& value)
      : value_(value), place_(formatted("{}: {}", place_of(value.source()), key)) {}

  const std::string& place() const { return place_; }

  std::string text() const {
    if (!value_.is_string()) throw Error(place_, "is not a string", "put it in quotation marks");
    return value_.as_string()->get();
  }

  std::int64_t positive(std::int64_t largest) const {
    const std::int64_t number = value_.is_integer() ? value_.as_integer()->get() : 0;
    if (number >= 1 && number <= largest) return number;
    throw Error(place_, "is out of range or not a whole number",
                formatted("give one from 1 to {}", with_commas(largest)));
  }

  std::vector<std::string> texts() const {
    const toml::array* list = value_.as_array();
    if (list == nullptr || list->empty() || !list->is_homogeneous(toml::node_type::string)) {
      throw Error(place_, "is not a list of names", R"(write it as ["a", "b"])");
    }
    std::vector<std::string> names;
    for (const toml::node& name : *list) names.push_back(name.as_string()->get());
    return names;
  }

  template <class Enum>
  Enum choice() const {
    return parse_name<Enum>(text(), place_);
  }

 private:
  const toml::node& value_;
  std::string place_;
};

TableSettings read_table(const toml::table& entry, TableSettings table) {
  TableSpec& spec = table.spec;
  for (const auto& [key, value] : entry) {
    const Setting setting(key.str(), value);
    if (key == "name") {
      spec.name = setting.text();
    } else if (key == "columns") {
      table.columns = setting.texts();
    } else if (key == "rows") {
      spec.rows = setting.positive(trace_format::kMaxRows);
    } else if (key == "dim") {
      spec.dim = static_cast<int>(setting.positive(kMaxDim));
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
  toml::table root;
  try {
    root = toml::parse(read_file(path), path.string());
  } catch (const toml::parse_error& error) {
    throw Error(place_of(error.source()), "is not TOML: " + printable(error.description()), kHint);
  }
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
