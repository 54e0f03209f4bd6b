#define FMT_HEADER_ONLY
#include "core/text.h"

#include <fmt/format.h>

namespace embsim {
namespace {

/// The length of the UTF-8 character that starts `text`, or 0 if none does.
std::size_t character_length(std::string_view text) {
  const auto byte = [&](std::size_t i) { return static_cast<unsigned char>(text[i]); };
  if (byte(0) < 0x80) return 1;
  if (byte(0) < 0xc2 || byte(0) > 0xf4) return 0;
  const std::size_t length = byte(0) < 0xe0 ? 2 : byte(0) < 0xf0 ? 3 : 4;
  if (text.size() < length) return 0;
  char32_t code = byte(0) & (0x7f >> length);
  for (std::size_t i = 1; i < length; ++i) {
    if ((byte(i) & 0xc0) != 0x80) return 0;
    code = code << 6 | (byte(i) & 0x3f);
  }
  const bool overlong = (length == 3 && code < 0x800) || (length == 4 && code < 0x10000);
  const bool surrogate = code >= 0xd800 && code < 0xe000;
  return overlong || surrogate || code > 0x10ffff ? 0 : length;
}

}  // namespace

std::string vformatted(fmt::string_view format, fmt::format_args args) {
  return fmt::vformat(format, args);
}

std::string with_commas(std::int64_t number) {
  std::string text = std::to_string(number);
  for (auto at = std::ssize(text) - 3; at > (number < 0 ? 1 : 0); at -= 3) text.insert(at, 1, ',');
  return text;
}

std::string in_bytes(double bytes) {
  if (bytes < 1024) return formatted("{:.0f} B", bytes);
  std::string_view prefixes = "KMGTPE";
  for (bytes /= 1024; bytes >= 1024 && prefixes.size() > 1; bytes /= 1024)
    prefixes.remove_prefix(1);
  return formatted("{:.{}f} {}iB", bytes, bytes < 10 ? 2 : bytes < 100 ? 1 : 0, prefixes.front());
}

std::string counted(std::int64_t number, std::string_view noun, std::string_view plural) {
  if (number == 1) return formatted("1 {}", noun);
  return plural.empty() ? formatted("{} {}s", with_commas(number), noun)
                        : formatted("{} {}", with_commas(number), plural);
}

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const auto byte = static_cast<unsigned char>(text.front());
    const std::size_t length = byte < 0x20 || byte == 0x7f ? 0 : character_length(text);
    result += length == 0 ? formatted("\\x{:02x}", byte) : std::string(text.substr(0, length));
    text.remove_prefix(length == 0 ? 1 : length);
  }
  return result;
}

std::string in_quotes(std::string_view text) {
  constexpr std::size_t kLongest = 60;
  return formatted("\"{}{}\"", printable(text.substr(0, kLongest)),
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

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  while (true) {
    const std::size_t end = text.find(separator);
    parts.emplace_back(text.substr(0, end));
    if (end == std::string_view::npos) return parts;
    text.remove_prefix(end + 1);
  }
}

}  // namespace embsim
