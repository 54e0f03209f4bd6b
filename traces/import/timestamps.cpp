#include <absl/container/flat_hash_map.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/time/time.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/base/text.h"
#include "traces/import/cells.h"

namespace embsim::cells {
namespace {

using Seconds = std::optional<std::int64_t>;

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
  if (by_day && text.find('.') != std::string::npos) return {by_day, std::nullopt};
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

std::pair<Timestamp, TimeSpelling> as_timestamp(std::string_view cell, bool prefer_day) {
  Timestamp time;
  const auto [end, problem] = std::from_chars(cell.data(), cell.data() + cell.size(), time.whole);
  if (problem == std::errc() && end == cell.data() + cell.size()) return {time, number};
  if (const double real = as_number(cell).value_or(NAN); std::abs(real) < 0x1p63)
    return {{static_cast<std::int64_t>(std::floor(real)), real - std::floor(real)}, number};
  if (cell.size() < 6 || cell.size() > 64) return {{}, other};

  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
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
