#include "traces/import/id_spelling.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <charconv>
#include <limits>
#include <optional>

#include "core/element_math.h"
#include "traces/format.h"

namespace embsim {
namespace {

bool is_digits(std::string_view text) {
  return !text.empty() && std::all_of(text.begin(), text.end(), absl::ascii_isdigit);
}

std::string_view without_leading_zeros(std::string_view digits) {
  return digits.substr(std::min(digits.find_first_not_of('0'), digits.size() - 1));
}

std::optional<std::uint64_t> value_of(std::string_view digits, int base) {
  std::uint64_t value = 0;
  const auto result = std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
  return result.ec == std::errc() ? std::optional(value) : std::nullopt;
}

struct Decimal {
  bool negative;
  std::string_view digits;
};

/// A whole number, also as programs write it that keep ids in floats: 17850.0.
std::optional<Decimal> as_decimal(std::string_view cell) {
  const bool minus = cell.starts_with('-');
  if (minus || cell.starts_with('+')) cell.remove_prefix(1);
  if (const std::size_t point = cell.find('.'); point != std::string_view::npos) {
    if (cell.find_first_not_of('0', point + 1) != std::string_view::npos) return std::nullopt;
    cell = cell.substr(0, point);
  }
  if (!is_digits(cell)) return std::nullopt;
  cell = without_leading_zeros(cell);
  return Decimal{minus && cell != "0", cell};
}

std::optional<std::string_view> as_hex(std::string_view cell) {
  if (cell.starts_with("0x") || cell.starts_with("0X")) cell.remove_prefix(2);
  if (cell.empty() || !std::all_of(cell.begin(), cell.end(), absl::ascii_isxdigit)) {
    return std::nullopt;
  }
  return without_leading_zeros(cell);
}

/// Such as 1.23E+18. 623049e6 is not, since it is also a hex id.
bool is_scientific(std::string_view cell) {
  const std::size_t e = cell.find_first_of("eE");
  if (e == std::string_view::npos || as_hex(cell)) return false;
  double value = 0;
  const char* last = cell.data() + cell.size();
  return std::from_chars(cell.data(), last, value).ptr == last;
}

/// Digits with brackets or separators. Call it only for cells that are no decimal.
bool is_list(std::string_view cell) {
  return cell.find_first_not_of("0123456789[](){},;| ") == std::string_view::npos;
}

}  // namespace

RawId hash_id(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char c : text) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
  return static_cast<RawId>(fmix64(hash));
}

IdSpelling::Example* IdSpelling::classify(std::string_view cell) {
  ++cells_;
  hexes_ += as_hex(cell) ? 1 : 0;
  if (const auto decimal = as_decimal(cell)) {
    const auto value = value_of(decimal->digits, 10);
    ++decimals_;
    largest_ = std::max(largest_, value.value_or(0));
    negative_ |= decimal->negative;
    beyond_rows_ |= !value || *value >= trace_format::kMaxRows;
    return nullptr;
  }
  scientific_ += is_scientific(cell) ? 1 : 0;
  lists_ += is_list(cell) ? 1 : 0;
  return cells_ - decimals_ == 1 ? &first_other_ : nullptr;
}

IdSpelling::Kind IdSpelling::kind() const {
  return decimals_ == cells_ ? Kind::decimal : hexes_ == cells_ ? Kind::hex : Kind::text;
}

const IdSpelling::Example* IdSpelling::odd_one_out() const {
  return decimals_ < cells_ && decimals_ > cells_ / 2 ? &first_other_ : nullptr;
}

const IdSpelling::Example* IdSpelling::lost_digits() const {
  return scientific_ > 0 && decimals_ + scientific_ == cells_ ? &first_other_ : nullptr;
}

const IdSpelling::Example* IdSpelling::list_of_ids() const {
  return lists_ > 0 && decimals_ + lists_ == cells_ ? &first_other_ : nullptr;
}

std::optional<std::int64_t> IdSpelling::outsized_id() const {
  constexpr std::int64_t kTall = 100'000'000;
  const auto largest = static_cast<std::int64_t>(largest_);
  return fits_identity() && largest >= kTall && largest / 100 > cells_ ? std::optional(largest)
                                                                       : std::nullopt;
}

IdSpelling::Id IdSpelling::read(std::string_view cell) const {
  if (const auto digits = kind() == Kind::hex ? as_hex(cell) : std::nullopt) {
    const auto value = value_of(*digits, 16);
    if (value) return {static_cast<RawId>(*value), false};
    return {hash_id(absl::AsciiStrToLower(std::string(*digits))), true};
  }
  if (const auto decimal = kind() == Kind::decimal ? as_decimal(cell) : std::nullopt) {
    // Unsigned ids keep their bits, unless the column also has the negative ids with those bits.
    constexpr std::uint64_t kSignBit = std::uint64_t{1} << 63;
    const std::uint64_t largest = decimal->negative ? kSignBit
                                  : negative_       ? kSignBit - 1
                                                    : std::numeric_limits<std::uint64_t>::max();
    const auto value = value_of(decimal->digits, 10);
    if (value && *value <= largest) {
      return {static_cast<RawId>(decimal->negative ? -*value : *value), false};
    }
    return {hash_id((decimal->negative ? "-" : "") + std::string(decimal->digits)), true};
  }
  return {hash_id(cell), true};
}

}  // namespace embsim
