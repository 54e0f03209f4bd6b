#include "traces/import/moments.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <cmath>
#include <span>
#include <string>

#include "traces/import/cells.h"

namespace embsim {
namespace {

using Order = ParsedMoment::Order;

constexpr std::array<std::string_view, 12> kMonths{"january",   "february", "march",    "april",
                                                   "may",       "june",     "july",     "august",
                                                   "september", "october",  "november", "december"};
constexpr std::array<std::string_view, 7> kWeekdays{"monday", "tuesday",  "wednesday", "thursday",
                                                    "friday", "saturday", "sunday"};

class Cursor {
 public:
  explicit Cursor(std::string_view text) : rest_(text) {}

  bool at_end() const { return rest_.empty(); }
  char peek() const { return at_end() ? '\0' : rest_.front(); }

  bool take(char c) {
    if (at_end() || absl::ascii_tolower(peek()) != c) return false;
    rest_.remove_prefix(1);
    return true;
  }

  void skip(std::string_view characters) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(characters), rest_.size()));
  }

  std::string_view digits() { return take_while(absl::ascii_isdigit); }

  /// One of `fewest` to `most` digits, or -1.
  int number(std::size_t fewest, std::size_t most) { return number_of(digits(), fewest, most); }

  static int number_of(std::string_view text, std::size_t fewest, std::size_t most) {
    if (text.size() < fewest || text.size() > most) return -1;
    return static_cast<int>(cells::value_of(text, 10).value_or(0));
  }

  /// Takes one of the words, or its first three letters or more, and returns its number from 1.
  /// Otherwise it stays where it is, and returns 0.
  int word(std::span<const std::string_view> words) {
    if (!absl::ascii_isalpha(peek())) return 0;
    Cursor after = *this;
    const std::string found =
        absl::AsciiStrToLower(std::string(after.take_while(absl::ascii_isalpha)));
    const auto match = std::ranges::find_if(words, [&](std::string_view one) {
      return found.size() >= std::min<std::size_t>(3, one.size()) && one.starts_with(found);
    });
    if (match == words.end()) return 0;
    *this = after;
    return static_cast<int>(match - words.begin()) + 1;
  }

 private:
  std::string_view take_while(bool (*holds)(unsigned char)) {
    const std::string_view taken(rest_.begin(), std::ranges::find_if_not(rest_, holds));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view rest_;
};

/// Days since 1970.
std::optional<std::int64_t> read_date(Cursor& cursor, bool day_first, Order& order) {
  struct Part {
    int value = 0;
    std::size_t digits = 0;  ///< 0 for a month's name.
  };
  std::array<Part, 3> parts;
  bool dotted = false;
  cursor.word(kWeekdays);
  for (Part& part : parts) {
    dotted = cursor.peek() == '.';
    cursor.skip(" ,./-");
    part.value = cursor.word(kMonths);
    if (part.value > 0) continue;
    const std::string_view digits = cursor.digits();
    part = {Cursor::number_of(digits, 1, 4), digits.size()};
    if (part.value < 0) return std::nullopt;
  }

  auto [day, month, year] = parts;
  if (day.digits == 4) {
    std::swap(day, year);
  } else if (day.digits == 0) {
    std::swap(day, month);
  } else if (month.digits > 0 && day.value != month.value) {
    order = day.value > 12 || (dotted && month.value <= 12) ? Order::day_first
            : month.value > 12                              ? Order::month_first
                                                            : Order::either;
    if (order == Order::month_first || (order == Order::either && !day_first))
      std::swap(day, month);
  }
  if (day.digits == 0 || day.digits > 2 || month.digits > 2 ||
      (year.digits != 2 && year.digits != 4)) {
    return std::nullopt;
  }
  if (year.digits == 2) year.value += year.value < 69 ? 2000 : 1900;
  const auto date = std::chrono::year(year.value) / month.value / day.value;
  if (!date.ok()) return std::nullopt;
  return std::chrono::sys_days(date).time_since_epoch().count();
}

/// Since midnight, by the clock.
std::optional<Moment> read_time(Cursor& cursor) {
  int hour = cursor.number(1, 2);
  const int minute = cursor.take(':') ? cursor.number(2, 2) : -1;
  const int second = cursor.take(':') ? cursor.number(2, 2) : 0;
  double fraction = 0;
  if (cursor.take('.') || cursor.take(',')) {
    fraction = cells::as_number("0." + std::string(cursor.digits())).value_or(0);
  }
  cursor.skip(" ");
  if (const int half = cursor.word(std::array<std::string_view, 2>{"am", "pm"})) {
    hour = hour < 1 || hour > 12 ? -1 : hour % 12 + 12 * (half - 1);
  }
  if (hour < 0 || hour > 24 || minute < 0 || minute > 59 || second < 0 || second > 60)
    return std::nullopt;
  return Moment{3600 * hour + 60 * minute + second, fraction};
}

/// The seconds by which the clock is ahead of UTC.
std::optional<int> read_zone(Cursor& cursor) {
  cursor.skip(" ");
  cursor.word(std::array<std::string_view, 3>{"z", "utc", "gmt"});
  const int sign = cursor.take('+') ? 1 : cursor.take('-') ? -1 : 0;
  if (sign == 0) return 0;
  const std::string_view digits = cursor.digits();
  const int hours = Cursor::number_of(digits.substr(0, digits.size() == 4 ? 2 : 3), 1, 2);
  const int minutes = digits.size() == 4 ? Cursor::number_of(digits.substr(2), 2, 2)
                      : cursor.take(':') ? cursor.number(2, 2)
                                         : 0;
  if (hours < 0 || hours > 23 || minutes < 0 || minutes > 59) return std::nullopt;
  return sign * (3600 * hours + 60 * minutes);
}

std::optional<Moment> parse_number(std::string_view cell) {
  std::int64_t whole = 0;
  const auto [end, problem] = std::from_chars(cell.data(), cell.data() + cell.size(), whole);
  if (problem == std::errc() && end == cell.data() + cell.size()) return Moment{whole};
  const auto number = cells::as_number(cell);
  if (!number || std::abs(*number) >= 0x1p63) return std::nullopt;
  return Moment{static_cast<std::int64_t>(std::floor(*number)), *number - std::floor(*number)};
}

}  // namespace

std::optional<ParsedMoment> parse_moment(std::string_view cell, bool day_first) {
  if (const auto number = parse_number(cell)) return ParsedMoment{*number};

  Cursor cursor(cell);
  Order order = Order::no_matter;
  const auto days = read_date(cursor, day_first, order);
  if (!days) return std::nullopt;
  cursor.skip(" ,T");
  const auto time = absl::ascii_isdigit(cursor.peek()) ? read_time(cursor) : Moment();
  const auto zone = read_zone(cursor);
  if (!time || !zone || !cursor.at_end()) return std::nullopt;
  return ParsedMoment{{86'400 * *days + time->whole - *zone, time->fraction}, true, order};
}

}  // namespace embsim
