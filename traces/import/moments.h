#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string_view>

namespace embsim {

/// A number, or a date as seconds since 1970. A date without a zone is in UTC.
struct Moment {
  std::int64_t whole = 0;
  double fraction = 0;

  auto operator<=>(const Moment&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct ParsedMoment {
  /// What a cell shows of whether its column puts the day or the month first.
  enum class Order : std::uint8_t { no_matter, day_first, month_first, either };

  Moment moment;
  bool is_date = false;
  Order order = Order::no_matter;
};

/// `day_first` decides only a date such as 1/2/2010, which can be read either way.
std::optional<ParsedMoment> parse_moment(std::string_view cell, bool day_first);

}  // namespace embsim
