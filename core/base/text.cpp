#include "core/base/text.h"

#include <unicode/utf8.h>

#include <algorithm>

namespace embsim {
namespace {

/// The length of the UTF-8 character that starts `text`, or 0 if none does.
std::size_t character_length(std::string_view text) {
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(text.data());
  const auto size = static_cast<std::int32_t>(std::min<std::size_t>(text.size(), U8_MAX_LENGTH));
  std::int32_t length = 0;
  UChar32 character = 0;
  U8_NEXT(bytes, length, size, character);
  return character < 0 ? 0 : length;
}

}  // namespace

std::string with_commas(std::int64_t number) {
  const std::uint64_t bits = number;
  return fmt::format("{}{}", number < 0 ? "-" : "", fmt::group_digits(number < 0 ? -bits : bits));
}

std::string in_bytes(double bytes) {
  if (bytes < 1024) return fmt::format("{:.0f} B", bytes);
  std::string_view prefixes = "KMGTPE";
  for (bytes /= 1024; bytes >= 1024 && prefixes.size() > 1; bytes /= 1024)
    prefixes.remove_prefix(1);
  return fmt::format("{:.{}f} {}iB", bytes, bytes < 10 ? 2 : bytes < 100 ? 1 : 0, prefixes.front());
}

std::string pluralize(std::int64_t number, std::string_view noun, std::string_view plural) {
  if (number == 1) return fmt::format("1 {}", noun);
  return plural.empty() ? fmt::format("{} {}s", with_commas(number), noun)
                        : fmt::format("{} {}", with_commas(number), plural);
}

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const auto byte = static_cast<unsigned char>(text.front());
    const std::size_t length = byte < 0x20 || byte == 0x7f ? 0 : character_length(text);
    result += length == 0 ? fmt::format("\\x{:02x}", byte) : std::string(text.substr(0, length));
    text.remove_prefix(length == 0 ? 1 : length);
  }
  return result;
}

std::string in_quotes(std::string_view text) {
  constexpr std::size_t kLongest = 60;
  return fmt::format("\"{}{}\"", printable(text.substr(0, kLongest)),
                     text.size() > kLongest ? "..." : "");
}

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const std::size_t length = character_length(text);
    if (length == 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

}  // namespace embsim
