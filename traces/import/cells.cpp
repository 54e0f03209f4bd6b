#include "traces/import/cells.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/time/time.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>

#include "core/base/text.h"

namespace embsim::cells {
namespace {

using Seconds = std::optional<std::int64_t>;

constexpr std::size_t kNone = std::string_view::npos;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_digits(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](char c) { return is_digit(c); });
}

std::string_view without_leading_zeros(std::string_view digits) {
  return digits.substr(std::min(digits.find_first_not_of('0'), digits.size() - 1));
}

bool equals(std::string_view cell, std::string_view word) {
  return absl::EqualsIgnoreCase({cell.data(), cell.size()}, {word.data(), word.size()});
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \r\n"), text.size()));
  return text.substr(0, text.find_last_not_of(" \r\n") + 1);
}

/// The cell with a decimal point in place of a decimal comma.
std::string with_point(std::string_view cell) {
  return absl::StrReplaceAll({cell.data(), cell.size()}, {{",", "."}});
}

bool is_between(std::string_view text, std::string_view opening, std::string_view closing) {
  const std::size_t kind = text.size() < 2 ? kNone : opening.find(text.front());
  return kind != kNone && text.back() == closing[kind];
}

bool is_bracketed(std::string_view cell) { return is_between(cell, "[({", "])}"); }

bool is_numeric(std::string_view item) { return as_hex(item) || as_decimal(item); }

/// Whether these could be the groups of one number's digits.
bool may_be_groups(const std::vector<std::string_view>& items) {
  const auto is_group = [](std::string_view item) {
    return is_digits(item.substr(0, 3)) && item.substr(0, item.find('.')).size() == 3;
  };
  if (!as_decimal(items[0])) return false;
  return (items[0].size() <= 3 && std::all_of(items.begin() + 1, items.end(), is_group)) ||
         (items.size() == 2 && items[1].find_first_not_of('0') == kNone);
}

Seconds parse(const std::string& text, std::initializer_list<const char*> formats) {
  for (const char* format : formats) {
    if (absl::Time time; absl::ParseTime(format, text, &time, nullptr) &&
                         time > absl::InfinitePast() && time < absl::InfiniteFuture())
      return absl::ToUnixSeconds(time);
  }
  return std::nullopt;
}

/// A date's midnight if its day comes before its month, and if it comes after.
std::pair<Seconds, Seconds> parse_day(const std::string& text) {
  std::vector<std::string> words =
      absl::StrSplit(text, absl::ByAnyChar(" ,./-"), absl::SkipEmpty());
  if (words.size() == 4 && parse(words[0].substr(0, 3), {"%a"})) words.erase(words.begin());
  if (words.size() != 3 || (words[2].size() == 1 && words[0].size() != 4)) return {};
  for (std::string& word : words)
    word.resize(absl::ascii_isalpha(word[0]) ? std::min<std::size_t>(3, word.size()) : word.size());
  const std::string plain = joined(words, "/");
  if (const auto only = parse(
          plain, {"%E4Y/%m/%d", "%E4Y/%b/%d", "%d/%b/%y", "%d/%b/%E4Y", "%b/%d/%y", "%b/%d/%E4Y"}))
    return {only, only};
  const auto by_day = parse(plain, {"%d/%m/%y", "%d/%m/%E4Y"});
  if (by_day && text.find('.') != kNone) return {by_day, std::nullopt};
  return {by_day, parse(plain, {"%m/%d/%y", "%m/%d/%E4Y"})};
}

/// A time of day, as seconds since midnight in UTC.
Seconds parse_clock(const std::string& text) {
  const std::string clock =
      absl::StrReplaceAll(absl::AsciiStrToUpper(text), {{"UTC", ""}, {"GMT", ""}});
  return parse(clock, {"%H:%M", "%H:%M %Ez", "%I:%M %p", "%I:%M %p %Ez"});
}

/// Trying formats is slow, but a log has few days, and a day has few minutes.
template <auto kParse>
auto remembered(std::string_view text) {
  thread_local absl::flat_hash_map<std::string, decltype(kParse(""))> known;
  if (known.size() > 1 << 17) known.clear();
  const auto [entry, is_new] = known.try_emplace(absl::string_view(text.data(), text.size()));
  return is_new ? entry->second = kParse(entry->first) : entry->second;
}

}  // namespace

std::optional<Decimal> as_decimal(std::string_view cell) {
  const bool minus = cell.starts_with('-');
  if (minus || cell.starts_with('+')) cell.remove_prefix(1);
  const std::size_t point = cell.find('.');
  if (point != kNone && cell.find_first_not_of('0', point + 1) != kNone) return std::nullopt;
  cell = cell.substr(0, point);
  if (!is_digits(cell)) return std::nullopt;
  cell = without_leading_zeros(cell);
  return Decimal{minus && cell != "0", point != kNone, cell};
}

std::optional<std::string_view> as_hex(std::string_view cell) {
  if (cell.starts_with("0x") || cell.starts_with("0X")) cell.remove_prefix(2);
  if (cell.empty() || !std::ranges::all_of(cell, absl::ascii_isxdigit)) return std::nullopt;
  return without_leading_zeros(cell);
}

std::optional<std::uint64_t> value_of(std::string_view digits, int base) {
  std::uint64_t value = 0;
  const auto result = std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
  return result.ec == std::errc() ? std::optional(value) : std::nullopt;
}

std::optional<double> as_number(std::string_view cell) {
  if (cell.starts_with('+')) cell.remove_prefix(1);
  double value = 0;
  const auto [end, problem] = std::from_chars(cell.data(), cell.data() + cell.size(), value);
  if (problem != std::errc() || end != cell.data() + cell.size() || !std::isfinite(value))
    return std::nullopt;
  return value;
}

std::optional<std::string> exact_scientific(std::string_view cell) {
  const std::size_t e = cell.find("e+");
  const std::optional<double> value = e == kNone ? std::nullopt : as_number(cell);
  if (!value || *value != std::floor(*value) || std::abs(*value) >= 0x1p53) return std::nullopt;
  std::string digits = std::to_string(static_cast<std::int64_t>(*value));
  const bool written_out = e > digits.size();
  return written_out || (cell.size() < digits.size() && digits.size() <= 10) || digits.size() == 1
             ? std::optional(digits)
             : std::nullopt;
}

bool is_scientific(std::string_view cell) {
  if (cell.find_first_of("eE") == kNone || as_hex(cell)) return false;
  return as_number(with_point(cell)).has_value();
}

bool has_points_between_groups(std::string_view cell) {
  const std::size_t first = cell.size() % 4;
  if (cell.size() < 5 || first == 0 || cell[0] == '0' || !is_digits(cell.substr(0, first)))
    return false;
  for (std::size_t at = first; at < cell.size(); at += 4) {
    if (cell[at] != '.' || !is_digits(cell.substr(at + 1, 3))) return false;
  }
  return true;
}

std::optional<float> as_measure(std::string_view cell, bool decimal_comma) {
  if (const auto value = as_number(cell)) {
    if (std::abs(*value) > std::numeric_limits<float>::max()) return std::nullopt;
    return static_cast<float>(*value);
  }
  if (cell.empty() || says_missing(cell)) return std::numeric_limits<float>::quiet_NaN();
  if (equals(cell, "true")) return 1.0F;
  if (equals(cell, "false")) return 0.0F;
  return decimal_comma ? as_measure(with_point(cell), false) : std::nullopt;
}

bool says_missing(std::string_view cell) {
  const auto is = [&](std::string_view word) { return equals(cell, word); };
  return cell.size() <= 4 &&
         std::ranges::any_of(std::array{"NA", "NaN", "NULL", "None", "N/A", "#N/A", "<NA>", "\\N"},
                             is);
}

void split_list(std::string_view cell, char separator, std::vector<std::string_view>& items) {
  items.clear();
  if (is_bracketed(cell)) cell = cell.substr(1, cell.size() - 2);
  for (cell = trimmed(cell); !cell.empty();) {
    const bool quoted = cell.front() == '"' || cell.front() == '\'';
    const std::size_t closing = quoted ? cell.find(cell.front(), 1) : kNone;
    const std::size_t end =
        std::min(cell.find(separator, closing == kNone ? 0 : closing), cell.size());
    std::string_view item = trimmed(cell.substr(0, end));
    if (is_between(item, "\"'", "\"'")) item = item.substr(1, item.size() - 2);
    if (!item.empty()) items.push_back(item);
    cell = trimmed(cell.substr(std::min(end + 1, cell.size())));
  }
}

List as_list(std::string_view cell, std::vector<std::string_view>& items) {
  const bool bracketed = is_bracketed(cell);
  const std::string_view separators = bracketed ? ",|;^ " : "|,;^ ";
  const auto* separator =
      std::ranges::find_if(separators, [&](char c) { return cell.find(c) != kNone; });
  if (separator == separators.end() && !bracketed) return List::none;
  const char between = separator == separators.end() ? ',' : *separator;
  split_list(cell, between, items);

  const bool numeric = std::ranges::all_of(items, is_numeric);
  if (bracketed) {
    // Spaces part numbers and quoted words, as NumPy prints them, but not the words of one name.
    if (between == ' ' && !numeric && cell.find_first_of("\"'") == kNone)
      split_list(cell, ',', items);
    return List::bracketed;
  }
  if (between == '|') return List::barred;
  const auto is_code = [](std::string_view item) {
    return std::ranges::any_of(item, absl::ascii_isdigit);
  };
  if (!numeric && between == ' ' && std::ranges::all_of(items, is_code) && !is_time(cell))
    return List::codes;
  if (!numeric || items.empty()) return List::none;
  return (between == ',' || between == ' ') && items.size() > 1 && may_be_groups(items)
             ? List::grouped
             : List::numbers;
}

std::pair<Timestamp, TimeSpelling> as_timestamp(std::string_view cell, bool prefer_day) {
  Timestamp time;
  const auto [end, problem] = std::from_chars(cell.data(), cell.data() + cell.size(), time.whole);
  if (problem == std::errc() && end == cell.data() + cell.size()) return {time, number};
  if (const double real = as_number(cell).value_or(NAN); std::abs(real) < 0x1p63)
    return {{static_cast<std::int64_t>(std::floor(real)), real - std::floor(real)}, number};
  if (cell.size() < 6 || cell.size() > 64) return {{}, other};

  const auto* colon = std::ranges::find(cell, ':');
  const auto* hour = colon;
  while (colon != cell.end() && hour != cell.begin() && is_digit(hour[-1])) --hour;
  std::string_view day(cell.begin(), hour);
  day.remove_suffix(day.ends_with('T') ? 1 : 0);
  const auto [by_day, by_month] = remembered<parse_day>(day);
  if (!by_day && !by_month) return {{}, other};

  // The seconds are taken out, which leaves few different clocks.
  time = {};
  std::string clock(colon == cell.end() ? "0:00" : std::string_view(hour, cell.end()));
  const std::size_t at = colon - hour + 3;
  if (at + 2 < clock.size() && clock[at] == ':' && is_digit(clock[at + 1]) &&
      is_digit(clock[at + 2])) {
    time.whole = (clock[at + 1] - '0') * 10 + clock[at + 2] - '0';
    std::size_t after = at + 3;
    if (clock[after] == '.' || clock[after] == ',') {
      for (clock[after++] = '.'; is_digit(clock[after]);) ++after;
      time.fraction = as_number(std::string_view(clock).substr(at + 3, after - at - 3)).value_or(0);
    }
    clock.erase(at, after - at);
  }
  const Seconds seconds = time.whole > 60 ? std::nullopt : remembered<parse_clock>(clock);
  time.whole += seconds.value_or(0) + (by_day && (prefer_day || !by_month) ? *by_day : *by_month);
  return {time, !seconds             ? other
                : by_day == by_month ? date
                : !by_month          ? day_first
                : !by_day            ? month_first
                                     : either_order};
}

}  // namespace embsim::cells
