#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdint>
#include <iterator>
#include <string>
#include <string_view>

namespace embsim {

/// 1234567 as "1,234,567".
std::string with_commas(std::int64_t number);

/// 1536 as "1.50 KiB".
std::string in_bytes(double bytes);

/// "1 row", "1,024 rows"; `plural` is for nouns that do not just take an s.
std::string pluralize(std::int64_t number, std::string_view noun, std::string_view plural = {});

/// Text from a user's file, fit for a terminal: control characters and bytes that are not UTF-8
/// appear as escapes.
std::string printable(std::string_view text);

/// The same within quotation marks, and cut short if it is long.
std::string in_quotes(std::string_view text);

bool is_utf8(std::string_view text);

template <class Range>
std::string joined(const Range& parts, std::string_view separator = ", ") {
  return fmt::format("{}", fmt::join(std::begin(parts), std::end(parts), separator));
}

}  // namespace embsim
