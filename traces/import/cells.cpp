#include "traces/import/cells.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>

namespace embsim::cells {
namespace {

constexpr std::size_t kNone = std::string_view::npos;

bool is_digits(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](char c) { return c >= '0' && c <= '9'; });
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

}  // namespace embsim::cells
