#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// What one cell of text can be, whatever its column.

namespace embsim::cells {

/// A whole number, also as programs write it that keep ids in floats: 17850.0.
struct Decimal {
  bool negative;
  bool has_point;
  std::string_view digits;  ///< The digits, without leading zeros.
};
std::optional<Decimal> as_decimal(std::string_view cell);

/// The digits of a hex number, without 0x and leading zeros.
std::optional<std::string_view> as_hex(std::string_view cell);

/// The value of the leading digits, or nothing if that needs more than 64 bits.
std::optional<std::uint64_t> value_of(std::string_view digits, int base);

/// The value of a cell that is any finite number.
std::optional<double> as_number(std::string_view cell);

/// The digits of a whole number in scientific notation that cannot have lost any: all are written
/// out, as by NumPy, or it is shorter than they are, as in R.
std::optional<std::string> exact_scientific(std::string_view cell);

/// Whether a cell is like 1.23E+18, or 1,23E+18 in another locale. 623049e6 is a hex id instead.
bool is_scientific(std::string_view cell);

/// Whether a cell is like 1.234, which is a whole number in German.
bool has_points_between_groups(std::string_view cell);

/// A label or a dense value: a number, true or false; or NaN if it is missing.
std::optional<float> as_measure(std::string_view cell, bool decimal_comma);

/// Whether a cell is NA, NaN, NULL or the like.
bool says_missing(std::string_view cell);

enum class List : std::uint8_t {
  none,
  bracketed,  ///< [1, 2] or ['a', 'b']
  barred,     ///< a|b
  numbers,    ///< Decimal or hex, between commas, semicolons, carets or spaces.
  grouped,    ///< Numbers that may also be one number, as 1,234 or 17850,0.
  codes,      ///< N11 N12, which may also be one id, as a postcode is.
};

/// Says what kind of list the cell could be, and if any, gives its items.
List as_list(std::string_view cell, std::vector<std::string_view>& items);

/// The items between separators, without brackets around them all, or quotes and spaces around
/// each.
void split_list(std::string_view cell, char separator, std::vector<std::string_view>& items);

/// A number, or a date as seconds since 1970. A date without a zone is in UTC.
struct Timestamp {
  auto operator<=>(const Timestamp&) const = default;  // NOLINT(modernize-use-nullptr)

  std::int64_t whole = 0;
  double fraction = 0;
};

/// What a cell shows of how its column of times is written.
enum TimeSpelling : std::uint8_t { number, date, day_first, month_first, either_order, other };

/// Reads a time. `prefer_day` decides only a date such as 1/2/2010, which can be read either way.
std::pair<Timestamp, TimeSpelling> as_timestamp(std::string_view cell, bool prefer_day = false);
inline bool is_time(std::string_view cell) { return as_timestamp(cell).second != other; }

}  // namespace embsim::cells
