#include "core/base/fields.h"

#include <nlohmann/json.hpp>

#include "core/base/text.h"

namespace embsim {

Field Field::within(long double least, long double most) && {
  bounds = {least, most};
  return std::move(*this);
}

Field Field::positive(long double most) && {
  bounds = {0, most, /*excludes_least=*/true};
  return std::move(*this);
}

Field Field::in_bytes() && {
  bounds = {.least = 1, .most = 0x1p53L, .is_size = true};
  return std::move(*this);
}

Field Field::among(std::span<const std::string_view> names) && {
  choices.assign(names.begin(), names.end());
  return std::move(*this);
}

Field Field::called(std::string_view word) && {
  placeholder = word;
  return std::move(*this);
}

Field Field::required() && {
  is_required = true;
  return std::move(*this);
}

Field Field::may_be_path() && {
  kind = Kind::path;
  return std::move(*this);
}

Field Field::output() && {
  is_output = true;
  return std::move(*this);
}

Field Field::when(bool condition) && {
  is_written = condition;
  return std::move(*this);
}

Fields operator+(Fields first, const Fields& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Fields in_group(std::string_view heading, Fields fields) {
  for (Field& field : fields) field.group = heading;
  return fields;
}

Fields without(Fields fields, const std::vector<std::string_view>& names) {
  std::erase_if(fields,
                [&](const Field& field) { return std::ranges::count(names, field.name) > 0; });
  return fields;
}

Fields only(const Fields& fields, const std::vector<std::string_view>& names) {
  Fields chosen;
  for (const std::string_view name : names)
    chosen.push_back(fields[choose(name, names_of(fields), "field")]);
  return chosen;
}

Fields renamed(Fields fields, std::string_view from, std::string_view to) {
  fields[choose(from, names_of(fields), "field")].name = to;
  return fields;
}

Fields formerly(const Value& object, Fields fields, std::string_view name, std::string_view key) {
  if (object.has(key) && object.has(name))
    throw object[key].error(fmt::format("is the earlier name of {}, which is given too", name),
                            "keep one");
  return object.has(key) ? renamed(std::move(fields), name, key) : fields;
}

std::vector<std::string_view> names_of(const Fields& fields) {
  std::vector<std::string_view> names;
  for (const Field& field : fields) names.push_back(field.name);
  return names;
}

void read_fields(const Value& object, const Fields& fields,
                 const std::vector<std::string_view>& other_keys) {
  std::vector<std::string_view> allowed = names_of(fields);
  allowed.insert(allowed.begin(), other_keys.begin(), other_keys.end());
  object.allow_keys(allowed);
  for (const Field& field : fields) {
    if (!object.has(field.name) && field.is_required && object.origin().is_typed)
      throw Error(std::string(field.name), "is missing", fmt::format("give {}", field.help));
    if (object.has(field.name) || field.is_required) field.read(object[field.name], field.bounds);
  }
}

void refuse_fields(const Value& object, const Fields& fields, std::string_view reason) {
  for (const Field& field : fields) {
    if (const auto given = object.find(field.name))
      throw given->error(fmt::format("would change nothing, since {}", reason), "leave it out");
  }
}

void require_bounds(const Fields& fields) {
  for (const Field& field : fields) {
    const bool is_numeric = field.kind == Field::Kind::integer || field.kind == Field::Kind::number;
    if (!is_numeric || field.value.is_null() || !field.is_written) continue;
    for (const Json& number : field.value.json())
      Value(number, {std::string(field.name)}).as<double>(field.bounds);
  }
}

Field notes_field(const std::vector<std::string>& notes) {
  return {"notes", notes, "what was assumed or left out"};
}

Field warnings_field(const std::vector<std::string>& warnings) {
  return {"warnings", warnings, "why the result may mislead"};
}

}  // namespace embsim
