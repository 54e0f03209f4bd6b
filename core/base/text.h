#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdint>
#include <iterator>
#include <string>
#include <string_view>

namespace embsim {

/// Writes 1234567 as "1,234,567".
std::string with_commas(std::int64_t number);

/// Writes 1536 as "1.50 KiB".
std::string in_bytes(double bytes);

/// Writes a count with its noun, as "1 row" or "1,024 rows". `plural` is for nouns that do not just
/// take an s.
std::string pluralize(std::int64_t number, std::string_view noun, std::string_view plural = {});

/// Text from a user's file, fit for a terminal: control characters and bytes that are not UTF-8
/// appear as escapes.
std::string printable(std::string_view text);

/// Makes text `printable`, cuts it short if it is long, and puts it in quotation marks.
std::string in_quotes(std::string_view text);

/// Whether text is valid UTF-8.
bool is_utf8(std::string_view text);

/// Formats the parts with a separator between them.
template <class Range>
std::string joined(const Range& parts, std::string_view separator = ", ") {
  return fmt::format("{}", fmt::join(std::begin(parts), std::end(parts), separator));
}

}  // namespace embsim
