#include "traces/toml_file.h"

#include "core/base/files.h"
#include "core/base/text.h"

namespace embsim {

toml::table read_toml(const std::filesystem::path& path, const char* hint) {
  return parse_toml(read_file(path), path.string(), hint);
}

toml::table parse_toml(std::string_view text, const std::string& name, const char* hint) {
  try {
    return toml::parse(text, name);
  } catch (const toml::parse_error& error) {
    throw Error(place_of(error.source()), "is not TOML: " + printable(error.description()), hint);
  }
}

std::string place_of(const toml::source_region& source) {
  return fmt::format("{}:{}", source.path ? *source.path : "", source.begin.line);
}

Setting::Setting(std::string_view key, const toml::node& value)
    : value_(value), place_(fmt::format("{}: {}", place_of(value.source()), key)) {}

std::string Setting::text() const {
  if (!value_.is_string()) throw Error(place_, "is not a string", "put it in quotation marks");
  return value_.as_string()->get();
}

std::vector<std::string> Setting::texts() const {
  const toml::array* list = value_.as_array();
  if (list == nullptr || list->empty() || !list->is_homogeneous(toml::node_type::string)) {
    throw Error(place_, "is not a list of names", R"(write it as ["a", "b"])");
  }
  std::vector<std::string> names;
  for (const toml::node& name : *list) names.push_back(name.as_string()->get());
  return names;
}

bool Setting::flag() const {
  if (!value_.is_boolean())
    throw Error(place_, "is not true or false", "write it without quotation marks");
  return value_.as_boolean()->get();
}

double Setting::number() const {
  if (!value_.is_number()) throw Error(place_, "is not a number", "write it as in 0.25");
  return value_.value_or(-1.0);
}

double Setting::amount() const {
  if (number() >= 0 && number() <= 1e12) return number();
  throw Error(place_, "is negative or out of range", "give a number from 0 to 10^12");
}

std::int64_t Setting::integer(std::int64_t least, std::int64_t most) const {
  return integer_of(value_, least, most);
}

std::vector<std::int64_t> Setting::integers(std::int64_t least, std::int64_t most) const {
  const toml::array* list = value_.as_array();
  if (list == nullptr || list->empty())
    throw Error(place_, "is not a list of numbers", "write it as [0, 1]");
  std::vector<std::int64_t> numbers;
  for (const toml::node& item : *list) numbers.push_back(integer_of(item, least, most));
  return numbers;
}

std::int64_t Setting::integer_of(const toml::node& node, std::int64_t least,
                                 std::int64_t most) const {
  const std::int64_t number = node.is_integer() ? node.as_integer()->get() : least - 1;
  if (number >= least && number <= most) return number;
  throw Error(place_, "is out of range or not a whole number",
              fmt::format("give one from {} to {}", least, with_commas(most)));
}

std::optional<Setting> find(const toml::table& table, std::string_view key) {
  const toml::node* value = table.get(key);
  return value == nullptr ? std::nullopt : std::optional(Setting(key, *value));
}

Setting require(const toml::table& table, std::string_view key, const char* hint) {
  if (const auto setting = find(table, key)) return *setting;
  throw Error(place_of(table.source()), "has no " + in_quotes(key), hint);
}

void require_keys(const toml::table& table, std::initializer_list<std::string_view> allowed) {
  for (const auto& [key, value] : table)
    require_known_key(key.str(), allowed, place_of(key.source()));
}

void require_version(const toml::table& root, std::int64_t version) {
  const auto stated = find(root, "version");
  if (!stated || stated->integer(1, 1 << 30) == version) return;
  throw Error(stated->place(), fmt::format("is not {}, which this embsim reads", version),
              "upgrade embsim");
}

std::vector<const toml::table*> tables_in(const toml::table& table, std::string_view key,
                                          const char* hint) {
  std::vector<const toml::table*> tables;
  const toml::node* list = table.get(key);
  if (list == nullptr) return tables;
  if (!list->is_array_of_tables())
    throw Error(Setting(key, *list).place(), "is not a list of tables", hint);
  for (const toml::node& item : *list->as_array()) tables.push_back(item.as_table());
  return tables;
}

std::string built_in_or_file(const std::string& name, std::span<const BuiltInFile> built_in,
                             const std::string& option) {
  std::vector<std::string_view> names;
  for (const BuiltInFile& file : built_in) {
    if (file.name == name) return std::string(file.text);
    names.push_back(file.name);
  }
  std::error_code is_absent;
  if (name.find_first_of("./") != std::string::npos || std::filesystem::exists(name, is_absent))
    return read_file(name);
  throw Error(option, in_quotes(name) + " is not known",
              fmt::format("choose from {}, or name a TOML file", joined(names)));
}

}  // namespace embsim
