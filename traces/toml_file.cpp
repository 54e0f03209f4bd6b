#include "traces/toml_file.h"

#include "core/files.h"
#include "core/text.h"

namespace embsim {

toml::table read_toml(const std::filesystem::path& path, const char* hint) {
  try {
    return toml::parse(read_file(path), path.string());
  } catch (const toml::parse_error& error) {
    throw Error(place_of(error.source()), "is not TOML: " + printable(error.description()), hint);
  }
}

std::string place_of(const toml::source_region& source) {
  return formatted("{}:{}", source.path ? *source.path : "", source.begin.line);
}

Setting::Setting(std::string_view key, const toml::node& value)
    : value_(value), place_(formatted("{}: {}", place_of(value.source()), key)) {}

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
              formatted("give one from {} to {}", least, with_commas(most)));
}

}  // namespace embsim
