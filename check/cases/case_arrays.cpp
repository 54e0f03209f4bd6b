#include "check/cases/case_arrays.h"

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "traces/npy.h"

namespace embsim {
namespace {

constexpr std::array<std::pair<std::string_view, float>, 3> kNonFinite{
    {{"NaN", std::numeric_limits<float>::quiet_NaN()},
     {"Infinity", std::numeric_limits<float>::infinity()},
     {"-Infinity", -std::numeric_limits<float>::infinity()}}};

/// Turns the bare words of `kNonFinite` into strings, which JSON allows.
std::string quote_non_finite(std::string_view text) {
  std::string result;
  bool in_string = false;
  while (!text.empty()) {
    std::size_t length = in_string && text.front() == '\\' ? 2 : 1;
    in_string ^= text.front() == '"';
    std::string_view quote;
    for (const auto& [word, value] : kNonFinite) {
      if (in_string || !text.starts_with(word)) continue;
      length = word.size();
      quote = "\"";
    }
    result.append(quote).append(text.substr(0, length)).append(quote);
    text.remove_prefix(std::min(length, text.size()));
  }
  return result;
}

std::optional<float> non_finite(const Json& value) {
  for (const auto& [word, number] : kNonFinite) {
    if (value.is_string() && value.get_ref<const std::string&>() == word) return number;
  }
  return std::nullopt;
}

bool is_path(const Value& value) { return value.is_text() && !non_finite(value.json()); }

HostArray load(const Value& path, bool as_floats) {
  HostArray array;
  try {
    array = read_npy(path.origin().folder / path.text());
  } catch (const Error& problem) {
    throw problem.within(path.place());
  }
  if (is_float(array.dtype()) != as_floats)
    throw path.error(as_floats ? "holds integers, not floats" : "holds floats, not integers");
  return array;
}

/// Visits all that is no list, however deeply it is nested.
void for_each_leaf(const Value& value, const std::function<void(const Value&)>& visit) {
  if (!value.json().is_array()) return visit(value);
  for (const Value& item : value.items()) for_each_leaf(item, visit);
}

float read_float(const Value& value) {
  const Json& json = value.json();
  if (const auto special = non_finite(json)) return *special;
  if (json.is_number() && std::isfinite(json.get<float>())) return json;
  throw value.error("is not a number that fits in fp32");
}

void require_shape(const Value& value, std::span<const std::int64_t> shape) {
  const Json& json = value.json();
  const bool fits = shape.empty() ? !json.is_array() && !is_path(value)
                                  : json.is_array() && std::ssize(json) == shape[0];
  if (!fits) throw value.error("differs in length or depth from the first of its kind");
  if (shape.empty()) return;
  for (const Value& item : value.items()) require_shape(item, shape.subspan(1));
}

/// Gives the numbers of an inline array its shape.
HostArray shaped(HostArray array, const Value& value, std::optional<std::size_t> dimensions) {
  if (!is_path(value)) {
    std::vector<std::int64_t> shape;
    for (const Json* level = &value.json(); level->is_array(); level = &level->front()) {
      shape.push_back(std::ssize(*level));
      if (level->empty()) break;
    }
    require_shape(value, shape);
    array.reshape(shape);
  }
  if (dimensions && array.shape().size() != *dimensions) {
    throw value.error(fmt::format("has {}, not {}",
                                  pluralize(std::ssize(array.shape()), "dimension"), *dimensions));
  }
  return array;
}

}  // namespace

Value parse_case(const std::string& text, const std::filesystem::path& folder) {
  return Value::parse_json(
      quote_non_finite(text),
      {.hint = "docs/how-to/checking.md describes case files", .folder = folder});
}

HostArray read_floats(const Value& value, std::optional<std::size_t> dimensions) {
  if (is_path(value)) return shaped(load(value, true), value, dimensions);
  std::vector<float> numbers;
  for_each_leaf(value, [&](const Value& leaf) { numbers.push_back(read_float(leaf)); });
  return shaped(HostArray(numbers), value, dimensions);
}

HostArray read_fp32(const Value& value, std::optional<std::size_t> dimensions) {
  HostArray array = read_floats(value, dimensions);
  if (array.dtype() == DType::fp32) return array;
  HostArray widened(DType::fp32, array.shape());
  for (std::int64_t i = 0; i < array.size(); ++i) widened.set_number(i, array.number(i));
  return widened;
}

HostArray read_integers(const Value& value, std::size_t dimensions) {
  return shaped(read_all_integers(value), value, dimensions);
}

std::vector<std::vector<std::int64_t>> read_integer_rows(const Value& value) {
  std::vector<std::vector<std::int64_t>> rows;
  if (!is_path(value)) {
    for (const Value& row : value.items()) rows.push_back(read_integers(row, 1).integers());
    return rows;
  }
  const HostArray array = read_integers(value, 2);
  const std::vector<std::int64_t> all = array.integers();
  for (auto first = all.begin(); first != all.end(); first += array.shape()[1])
    rows.emplace_back(first, first + array.shape()[1]);
  return rows;
}

HostArray read_all_integers(const Value& value) {
  if (is_path(value)) return load(value, false);
  std::vector<std::int64_t> numbers;
  for_each_leaf(value, [&](const Value& leaf) {
    if (!is_path(leaf)) return numbers.push_back(leaf.as<std::int64_t>());
    std::ranges::copy(load(leaf, false).integers(), std::back_inserter(numbers));
  });
  return HostArray(numbers);
}

}  // namespace embsim
