#include "check/cases/case_value.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <nlohmann/json.hpp>
#include <set>

#include "core/base/text.h"
#include "core/names.h"
#include "traces/npy.h"

namespace embsim {
namespace {

using Json = nlohmann::json;

constexpr const char* kHint = "docs/checking.md describes case files";
constexpr int kMaxDepth = 16;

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

bool is_path(const Json& value) { return value.is_string() && !non_finite(value); }

}  // namespace

CaseValue::CaseValue(std::shared_ptr<const Json> value, std::string place,
                     std::filesystem::path folder)
    : value_(std::move(value)), place_(std::move(place)), folder_(std::move(folder)) {}

CaseValue CaseValue::parse(const std::string& text, std::filesystem::path folder) {
  std::vector<std::set<std::string>> open_objects;
  const auto guard = [&](int depth, Json::parse_event_t event, Json& value) {
    if (depth > kMaxDepth) throw Error("JSON", "is nested too deeply", kHint);
    if (event == Json::parse_event_t::object_start) open_objects.emplace_back();
    if (event == Json::parse_event_t::object_end) open_objects.pop_back();
    if (event == Json::parse_event_t::key && !open_objects.back().insert(value).second) {
      throw Error(printable(value.get<std::string>()), "is given twice", "remove one");
    }
    return true;
  };
  try {
    return {std::make_shared<Json>(Json::parse(quote_non_finite(text), guard)), "",
            std::move(folder)};
  } catch (const Json::exception& problem) {
    const std::string_view what = problem.what();
    throw Error("JSON", printable(what.substr(what.find("] ") + 2, 200)), kHint);
  }
}

Error CaseValue::error(const std::string& cause) const {
  return {place_.empty() ? "the case" : place_, cause, kHint};
}

CaseValue CaseValue::child(const Json& value, std::string place) const {
  return {{value_, &value}, std::move(place), folder_};
}

CaseValue CaseValue::operator[](const std::string& key) const {
  if (auto value = find(key)) return *value;
  throw error("has no " + in_quotes(key));
}

std::optional<CaseValue> CaseValue::find(const std::string& key) const {
  if (!value_->is_object()) throw error("is not an object");
  const auto value = value_->find(key);
  if (value == value_->end() || value->is_null()) return std::nullopt;
  return child(*value, (place_.empty() ? "" : place_ + ".") + printable(key));
}

void CaseValue::allow_keys(std::initializer_list<std::string_view> allowed) const {
  for (const std::string& key : keys()) require_known_key(key, allowed, error("").place());
}

std::vector<std::string> CaseValue::keys() const {
  if (!value_->is_object()) throw error("is not an object");
  std::vector<std::string> result;
  for (const auto& entry : value_->items()) result.push_back(entry.key());
  return result;
}

std::vector<CaseValue> CaseValue::items() const {
  if (!value_->is_array()) throw error("is not a list");
  std::vector<CaseValue> result;
  for (const Json& item : *value_) {
    result.push_back(child(item, fmt::format("{}[{}]", place_, result.size())));
  }
  return result;
}

bool CaseValue::is_null() const { return value_->is_null(); }

bool CaseValue::is_object() const { return value_->is_object(); }

std::string CaseValue::text() const {
  if (!value_->is_string()) throw error("is not a string");
  return *value_;
}

std::int64_t CaseValue::integer() const {
  constexpr std::uint64_t kLargest = std::numeric_limits<std::int64_t>::max();
  if (value_->is_number_float()) {
    const double number = *value_;
    if (std::trunc(number) == number && std::abs(number) < 0x1p53) return std::llround(number);
  } else if (value_->is_number_unsigned() ? value_->get<std::uint64_t>() <= kLargest
                                          : value_->is_number()) {
    return *value_;
  }
  throw error("is not an integer that fits in int64");
}

double CaseValue::real() const {
  if (!value_->is_number()) throw error("is not a number");
  return *value_;
}

bool CaseValue::boolean() const {
  if (!value_->is_boolean()) throw error("is not true or false");
  return *value_;
}

HostArray CaseValue::floats(std::optional<std::size_t> dimensions) const {
  return rectangular(true, dimensions);
}

HostArray CaseValue::integers(std::size_t dimensions) const {
  return rectangular(false, dimensions);
}

std::vector<std::vector<std::int64_t>> CaseValue::integer_rows() const {
  std::vector<std::vector<std::int64_t>> rows;
  if (!is_path(*value_)) {
    for (const CaseValue& row : items()) rows.push_back(row.integers(1).integers());
    return rows;
  }
  const HostArray array = integers(2);
  const std::vector<std::int64_t> all = array.integers();
  for (auto first = all.begin(); first != all.end(); first += array.shape()[1]) {
    rows.emplace_back(first, first + array.shape()[1]);
  }
  return rows;
}

HostArray CaseValue::flattened(bool as_floats) const {
  if (is_path(*value_)) return load(as_floats);
  std::vector<float> numbers;
  std::vector<std::int64_t> whole_numbers;
  append_to(numbers, whole_numbers, as_floats);
  return as_floats ? HostArray(numbers) : HostArray(whole_numbers);
}

HostArray CaseValue::rectangular(bool as_floats, std::optional<std::size_t> dimensions) const {
  HostArray array = flattened(as_floats);
  if (!is_path(*value_)) {
    std::vector<std::int64_t> shape;
    for (const Json* level = value_.get(); level->is_array(); level = &level->front()) {
      shape.push_back(std::ssize(*level));
      if (level->empty()) break;
    }
    require_shape(shape, 0);
    array.reshape(shape);
  }
  if (dimensions && array.shape().size() != *dimensions) {
    throw error(fmt::format("has {}, not {}", pluralize(std::ssize(array.shape()), "dimension"),
                            *dimensions));
  }
  return array;
}

HostArray CaseValue::load(bool as_floats) const {
  HostArray array;
  try {
    array = read_npy(folder_ / text());
  } catch (const Error& problem) {
    throw problem.within(place_);
  }
  if (is_float(array.dtype()) != as_floats) {
    throw error(as_floats ? "holds integers, not floats" : "holds floats, not integers");
  }
  return array;
}

void CaseValue::append_to(std::vector<float>& numbers, std::vector<std::int64_t>& whole_numbers,
                          bool as_floats) const {
  if (value_->is_array()) {
    for (const CaseValue& item : items()) item.append_to(numbers, whole_numbers, as_floats);
  } else if (!as_floats && is_path(*value_)) {
    const std::vector<std::int64_t> part = load(false).integers();
    whole_numbers.insert(whole_numbers.end(), part.begin(), part.end());
  } else if (!as_floats) {
    whole_numbers.push_back(integer());
  } else if (const auto special = non_finite(*value_)) {
    numbers.push_back(*special);
  } else if (value_->is_number() && std::isfinite(value_->get<float>())) {
    numbers.push_back(*value_);
  } else {
    throw error("is not a number that fits in fp32");
  }
}

void CaseValue::require_shape(const std::vector<std::int64_t>& shape, std::size_t depth) const {
  const bool fits = depth == shape.size()
                        ? !value_->is_array() && !is_path(*value_)
                        : value_->is_array() && std::ssize(*value_) == shape[depth];
  if (!fits) throw error("differs in length or depth from the first of its kind");
  if (depth == shape.size()) return;
  for (const CaseValue& item : items()) item.require_shape(shape, depth + 1);
}

}  // namespace embsim
