#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// What one cell of text can be, whatever its column.

namespace embsim::cells {

/// A cell that the user should be pointed to.
struct Example {
  std::string cell;
  std::string place;
};

/// How many cells of a column are of some sort, and the first of them.
struct Sightings {
  std::int64_t count = 0;
  Example first{};

  explicit operator bool() const { return count > 0; }
  /// `place()` is called only for the first.
  template <class Place>
  void add(std::string_view cell, const Place& place) {
    if (count++ == 0) first = {std::string(cell), place()};
  }
  void merge(const Sightings& later) {
    if (count == 0) first = later.first;
    count += later.count;
  }
};

/// A whole number, also as programs write it that keep ids in floats: 17850.0.
struct Decimal {
  bool negative;
  bool has_point;
  std::string_view digits;  ///< Without leading zeros.
};
std::optional<Decimal> as_decimal(std::string_view cell);

/// The digits, without 0x and leading zeros.
std::optional<std::string_view> as_hex(std::string_view cell);

/// Nothing if it needs more than 64 bits.
std::optional<std::uint64_t> value_of(std::string_view digits, int base);

/// Any finite number.
std::optional<double> as_number(std::string_view cell);

/// The digits of a whole number in scientific notation that cannot have lost any: all are written
/// out, as by NumPy, or it is shorter than they are, as in R.
std::optional<std::string> exact_scientific(std::string_view cell);

/// Such as 1.23E+18, or 1,23E+18 in another locale. 623049e6 is not, since it is also a hex id.
bool is_scientific(std::string_view cell);

/// Such as 1.234, which is a whole number in German.
bool has_points_between_groups(std::string_view cell);

/// A label or a dense value: a number, true or false; or NaN if it is missing.
std::optional<float> as_measure(std::string_view cell, bool decimal_comma);

/// NA, NaN, NULL and their like.
bool says_missing(std::string_view cell);

enum class List : std::uint8_t {
  none,
  bracketed,  ///< [1, 2] or ['a', 'b']
  barred,     ///< a|b
  numbers,    ///< Decimal or hex, between commas, semicolons, carets or spaces.
  grouped,    ///< The same, but 1,234 or 17850,0 may be one number.
};

/// Says what kind of list the cell could be, and if any, gives its items.
List as_list(std::string_view cell, std::vector<std::string_view>& items);

/// The items between separators, without brackets around them all, or quotes and spaces around
/// each.
void split_list(std::string_view cell, char separator, std::vector<std::string_view>& items);

}  // namespace embsim::cells
