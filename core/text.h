#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace embsim {

std::string vformatted(fmt::string_view format, fmt::format_args args);

/// `fmt::format`, compiled into this library so that programs can be copied to a host without fmt.
template <class... Args>
std::string formatted(fmt::format_string<const Args&...> format, const Args&... args) {
#if FMT_VERSION >= 100000
  return vformatted(format.get(), fmt::make_format_args(args...));
#else
  return vformatted(format, fmt::make_format_args(args...));
#endif
}

/// 1234567 as "1,234,567".
std::string with_commas(std::int64_t number);

/// 1536 as "1.50 KiB".
std::string in_bytes(double bytes);

/// "1 row", "1,024 rows"; `plural` is for nouns that do not just take an s.
std::string counted(std::int64_t number, std::string_view noun, std::string_view plural = {});

/// Text from a user's file, fit for a terminal: control characters and bytes that are not UTF-8
/// appear as escapes.
std::string printable(std::string_view text);

/// The same within quotation marks, and cut short if it is long.
std::string in_quotes(std::string_view text);

bool is_utf8(std::string_view text);

/// The parts of `text` between occurrences of `separator`.
std::vector<std::string> split(std::string_view text, char separator);

template <class Strings>
std::string joined(const Strings& parts, std::string_view separator = ", ") {
  std::string text;
  std::string_view before;
  for (const auto& part : parts) {
    text.append(before).append(part);
    before = separator;
  }
  return text;
}

template <class Numbers>
std::string joined_numbers(const Numbers& numbers) {
  std::vector<std::string> parts;
  for (const auto number : numbers) parts.push_back(std::to_string(number));
  return joined(parts);
}

}  // namespace embsim
