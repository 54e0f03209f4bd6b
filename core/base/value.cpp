#include "core/base/value.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "core/base/text.h"

namespace embsim {
namespace {

constexpr int kMaxDepth = 16;

/// The bytes in a unit such as "GiB" or "MB", or NaN.
long double bytes_in(const std::string& text) {
  const std::string unit = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  for (int power = 1; const std::string prefix : {"k", "m", "g", "t", "p"}) {
    if (unit == prefix + "b") return std::pow(1000.0L, power);
    if (unit == prefix + "ib") return std::pow(1024.0L, power);
    ++power;
  }
  return unit.empty() || unit == "b" ? 1 : NAN;
}

/// NaN if the text is no number.
long double parse_number(const std::string& text, bool is_size) {
  long double number = NAN;
  const char* last = text.data() + text.size();
  const char* end = std::from_chars(text.data(), last, number).ptr;
  if (is_size) return std::floor(number * bytes_in({end, last}));
  return end == last ? number : NAN;
}

std::string spell_bound(long double bound) {
  return std::trunc(bound) == bound && std::abs(bound) < 0x1p63L
             ? with_commas(static_cast<std::int64_t>(bound))
             : fmt::format("{:g}", static_cast<double>(bound));
}

std::string shown(const Value& value) {
  return value.is_text() ? in_quotes(value.spelling()) : fmt::format("{:.40}", value.spelling());
}

}  // namespace

Value::Value() : Value(Json(), {}) {}

Value::Value(Json json, Origin origin)
    : json_(std::make_shared<Json>(std::move(json))),
      document_(std::make_shared<Document>(Document{std::move(origin)})) {}

Value Value::parse_json(std::string_view text, Origin origin) {
  const std::string name = origin.name.empty() ? "the text" : origin.name;
  std::vector<std::set<std::string>> keys_by_depth(kMaxDepth + 2);
  // With a callback, the parser's time is quadratic in the objects that it keeps. This keeps none.
  const auto guard = [&](int depth, Json::parse_event_t event, Json& value) {
    if (depth > kMaxDepth) throw Error(name, "is nested too deeply", origin.hint);
    if (event == Json::parse_event_t::object_start) keys_by_depth[depth + 1].clear();
    if (event == Json::parse_event_t::key && !keys_by_depth[depth].insert(value).second)
      throw Error(printable(value.get<std::string>()), "is given twice", "remove one");
    return false;
  };
  try {
    std::ignore = Json::parse(text, guard);
  } catch (const Json::exception& problem) {
    const std::string_view what = problem.what();
    throw Error(name, "is not JSON: " + printable(what.substr(what.find("] ") + 2, 200)),
                origin.hint);
  }
  return {Json::parse(text), std::move(origin)};
}

std::string Value::place() const {
  if (const auto line = document_->lines.find(json_.get()); line != document_->lines.end())
    return fmt::format("{}:{}{}{}", origin().name, line->second, path_.empty() ? "" : ": ", path_);
  return path_.empty() ? (origin().name.empty() ? "the top level" : origin().name) : path_;
}

Error Value::error(const std::string& cause, const std::string& hint) const {
  return {place(), cause, hint.empty() ? origin().hint : hint};
}

bool Value::is_null() const { return json_->is_null(); }
bool Value::is_object() const { return json_->is_object(); }
bool Value::is_text() const { return json_->is_string(); }

Value Value::child(const Json& json, std::string path) const {
  Value part = *this;
  part.json_ = {json_, &json};
  part.path_ = std::move(path);
  return part;
}

std::vector<std::string> Value::keys() const {
  if (!is_object()) throw error("is not an object with keys");
  std::vector<std::string> names;
  for (const auto& member : json_->items()) names.push_back(member.key());
  return names;
}

std::optional<Value> Value::find(std::string_view key) const {
  if (!is_object()) throw error("is not an object with keys");
  const auto member = json_->find(key);
  if (member == json_->end() || member->is_null()) return std::nullopt;
  const std::string& outer = path_.empty() ? origin().name : path_;
  const bool stands_alone = outer.empty() || !document_->lines.empty();
  return child(*member, (stands_alone ? "" : outer + ".") + printable(key));
}

Value Value::operator[](std::string_view key) const {
  if (auto member = find(key)) return *member;
  throw error("has no " + in_quotes(key));
}

void Value::allow_keys(const std::vector<std::string_view>& allowed) const {
  for (const std::string& key : keys()) {
    if (std::ranges::count(allowed, key) > 0) continue;
    throw(document_->lines.empty() ? *this : child(json()[key], ""))
        .error("has the unknown key " + in_quotes(key), "its keys are " + joined(allowed));
  }
}

void Value::require_version(std::int64_t latest) const {
  if (const auto stated = find("version"); stated && stated->number(true, {1}) > latest)
    throw stated->error(fmt::format("is not {}, which this embsim reads",
                                    latest == 1 ? "1" : fmt::format("from 1 to {}", latest)),
                        "upgrade embsim");
}

std::vector<Value> Value::items(bool whole) const {
  const bool is_typed = origin().is_typed;
  const bool is_toml = !document_->lines.empty();
  std::vector<Value> all;
  if (is_typed && is_text() && !whole) {
    for (const absl::string_view part : absl::StrSplit(text(), ',')) {
      all.push_back(*this);
      all.back().json_ = std::make_shared<Json>(std::string(part));
    }
    return all;
  }
  if (!json_->is_array() && !is_typed) throw error("is not a list");
  if (!json_->is_array()) return {*this};
  if (json_->empty() && (is_typed || is_toml))
    throw error("is empty", "give it a value, or leave it out");
  for (const Json& item : json()) {
    if (is_typed) {
      std::ranges::copy(child(item, path_).items(whole), std::back_inserter(all));
    } else if (is_toml) {
      all.push_back(child(item, item.is_object() ? "" : path_));
    } else {
      all.push_back(child(item, fmt::format("{}[{}]", place(), all.size())));
    }
  }
  return all;
}

std::vector<Value> Value::items_of(std::string_view key) const {
  return has(key) ? (*this)[key].items() : std::vector<Value>();
}

std::vector<std::pair<std::string, Value>> Value::entries(bool whole) const {
  std::vector<std::pair<std::string, Value>> all;
  if (is_object() || !origin().is_typed) {
    for (const std::string& key : keys()) all.emplace_back(key, (*this)[key]);
    return all;
  }
  for (Value& item : items(whole)) {
    const std::string text = item.text();
    const std::size_t sign = text.rfind('=');  // A regular expression may have one of its own.
    if (sign == std::string::npos || sign == 0)
      throw error(in_quotes(text) + " is not a name and a number", "write it as NAME=0.5");
    item.json_ = std::make_shared<Json>(text.substr(sign + 1));
    all.emplace_back(text.substr(0, sign), item);
  }
  return all;
}

// 256,512 is a list, but 1,500 and 65,536 hardly are, and nobody writes 024.
void Value::require_no_thousands() const {
  if (!origin().is_typed) return;
  for (const Value& typed : items(/*whole=*/true)) {
    std::string digits = typed.spelling();
    const std::vector<std::string> parts = absl::StrSplit(digits, ',');
    std::erase(digits, ',');
    const auto rest = std::span(parts).subspan(1);
    const auto is_padded = [](const std::string& part) {
      return part.size() > 2 && part[0] == '0' && absl::ascii_isdigit(part[1]);
    };
    std::uint64_t whole = 0;
    const bool are_groups = !rest.empty() && parts[0].size() <= 3 &&
                            std::ranges::count(rest, 3U, &std::string::size) == std::ssize(rest) &&
                            absl::SimpleAtoi(digits, &whole);
    if (std::ranges::any_of(rest, is_padded) ||
        (are_groups && (parts[0].size() == 1 || std::has_single_bit(whole))))
      throw error(
          in_quotes(typed.spelling()) + " could be a list, or have commas between thousands",
          "write a number in plain digits, as in 1024; for a list like this, repeat the option");
  }
}

Value Value::single() const {
  if (!origin().is_typed) return *this;
  const std::vector<Value> all = items(/*whole=*/true);
  if (all.size() > 1) throw error("is given twice", "give it once");
  if (all[0].spelling().empty()) throw error("has an empty value", "give it one, or leave it out");
  return all[0];
}

std::string Value::spelling() const {
  if (is_text()) return json();
  if (json_->is_number_float() && !std::isfinite(json_->get<double>()))
    return fmt::format("{}", json_->get<double>());
  return json_->dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string Value::text() const {
  const Value one = single();
  if (one.is_text() || (origin().is_typed && one.json_->is_number())) return one.spelling();
  throw error(fmt::format("is {:.40}, and not text", one.spelling()),
              document_->lines.empty() ? "give a word or a path" : "put it in quotation marks");
}

bool Value::flag() const {
  const Value one = single();
  if (one.json_->is_boolean()) return one.json();
  const std::string word = one.spelling();
  for (const auto& [yes, no] :
       {std::pair("yes", "no"), {"on", "off"}, {"true", "false"}, {"1", "0"}}) {
    if (origin().is_typed && (word == yes || word == no)) return word == yes;
  }
  throw error(shown(one) + " is not true or false",
              one.is_text() && !origin().is_typed ? "give it without quotes" : "give one of those");
}

long double Value::number(bool whole, const Bounds& bounds) const {
  const Value one = single();
  const Json& given = one.json();
  long double value = NAN;
  if (given.is_number()) {
    value = given.get<long double>();
  } else if (given.is_string() && (origin().is_typed || bounds.is_size || given == "Infinity")) {
    value = parse_number(given, bounds.is_size);
  }
  const bool is_within = (bounds.excludes_least ? value > bounds.least : value >= bounds.least) &&
                         value <= bounds.most;
  // People write 1.000 for a thousand, and a large float has been rounded.
  const bool is_written = given.is_string() ? !bounds.is_size : !document_->lines.empty();
  const bool is_inexact = whole && is_within &&
                          (std::trunc(value) != value ||
                           (is_written && one.spelling().find('.') != std::string::npos) ||
                           (given.is_number_float() && std::abs(value) > 0x1p53L));
  if (std::isnan(value) || is_inexact) {
    const auto [kind, example] = bounds.is_size ? std::pair("size", "20GiB, 500MB or 4096")
                                 : whole        ? std::pair("whole number", "1000")
                                                : std::pair("number", "0.25");
    throw error(fmt::format("{} is not a {}", shown(one), kind),
                fmt::format("write it as in {}", example));
  }
  if (is_within) return value;
  const bool has_end = bounds.most < 0x1p62L || (whole && value > bounds.most);
  throw error(fmt::format("{:.40} is out of range", one.spelling()),
              fmt::format("give a {}number {} {}{}", std::isinf(value) ? "finite " : "",
                          bounds.excludes_least ? "above" : "from", spell_bound(bounds.least),
                          has_end ? " up to " + spell_bound(bounds.most) : ""));
}

Value Value::of_flag(bool flag) { return {Json(flag), {}}; }
Value Value::of_text(std::string_view text) { return {Json(text), {}}; }
Value Value::of_number(double number) { return {Json(number), {}}; }

// As the shortest decimal that gives the same float: 0.01, and not 0.009999999776.
Value Value::of_number(float number) {
  const auto shortest = static_cast<double>(parse_number(fmt::format("{}", number), false));
  return of_number(static_cast<float>(shortest) == number ? shortest : number);
}

Value Value::of_integer(long double integer) {
  return {integer < 0 ? Json(static_cast<std::int64_t>(integer))
                      : Json(static_cast<std::uint64_t>(integer)),
          {}};
}

Value Value::of_list(const std::vector<Value>& items) {
  Json list = Json::array();
  for (const Value& item : items) list.push_back(item.json());
  return {std::move(list), {}};
}

Value Value::of_object(const std::vector<std::pair<std::string_view, Value>>& members) {
  Json::object_t object;
  object.reserve(members.size());  // To grow, it would copy all its members.
  for (const auto& [key, value] : members) object.emplace_back(key, value.json());
  return {Json(std::move(object)), {}};
}

std::string dump(const Value& value) {
  return value.json().dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace embsim
