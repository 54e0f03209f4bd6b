#include <toml++/toml.h>

#include <nlohmann/json.hpp>
#include <sstream>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/base/value.h"

namespace embsim {
namespace {

/// Keys keep the file's order.
Json json_of(const toml::node& node) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* integer = node.as_integer()) return integer->get();
  if (const auto* number = node.as_floating_point()) return number->get();
  if (const auto* flag = node.as_boolean()) return flag->get();
  if (const auto* array = node.as_array()) {
    Json list = Json::array();
    for (const toml::node& item : *array) list.push_back(json_of(item));
    return list;
  }
  Json object = Json::object();
  if (!node.is_table()) return object;  // A date, which no setting takes.
  std::map<toml::source_position, std::string> keys;
  for (const auto& [key, value] : *node.as_table()) keys[key.source().begin] = key.str();
  for (const auto& [position, key] : keys) object[key] = json_of(*node.as_table()->get(key));
  return object;
}

void find_lines(const toml::node& node, const Json& json, std::map<const Json*, int>& lines) {
  lines[&json] = static_cast<int>(node.source().begin.line);
  if (const auto* array = node.as_array()) {
    for (std::size_t i = 0; i < array->size(); ++i) find_lines((*array)[i], json[i], lines);
  } else if (const auto* table = node.as_table()) {
    for (const auto& [key, value] : *table) find_lines(value, json[key.str()], lines);
  }
}

}  // namespace

Value Value::parse_toml(std::string_view text, Origin origin) {
  try {
    const toml::table root = toml::parse(text);
    Value value(json_of(root), {});
    Document document{std::move(origin)};
    find_lines(root, value.json(), document.lines);
    value.document_ = std::make_shared<Document>(std::move(document));
    return value;
  } catch (const toml::parse_error& error) {
    throw Error(fmt::format("{}:{}", origin.name, error.source().begin.line),
                "is not TOML: " + printable(error.description()), origin.hint);
  }
}

Value Value::read_toml(const std::filesystem::path& path, const char* hint) {
  return parse_toml(read_file(path), {path.string(), hint});
}

std::string toml_string(const std::string& text) {
  std::ostringstream out;
  out << toml::toml_formatter(toml::value(text), toml::format_flags::allow_unicode_strings);
  return out.str();
}

}  // namespace embsim
