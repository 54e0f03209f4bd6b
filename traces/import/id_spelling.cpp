#include "traces/import/id_spelling.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <bit>
#include <limits>

#include "core/portable/element_math.h"

namespace embsim {
namespace {

constexpr std::uint64_t kSignBit = std::uint64_t{1} << 63;
constexpr std::uint64_t kAllOnes = std::numeric_limits<std::uint64_t>::max();

}  // namespace

RawId hash_id(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char c : text) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
  return static_cast<RawId>(fmix64(hash));
}

std::optional<IdSpelling::Id> IdSpelling::read(std::string_view item) const {
  if (const auto digits = kind == Kind::hex ? cells::as_hex(item) : std::nullopt) {
    if (const auto value = cells::value_of(*digits, 16))
      return Id{static_cast<RawId>(*value), false};
    return Id{hash_id(absl::AsciiStrToLower(std::string(*digits))), true};
  }
  if (const auto decimal = kind == Kind::decimal ? cells::as_decimal(item) : std::nullopt) {
    const std::uint64_t most = decimal->negative ? kSignBit
                               : clashing_signs  ? kSignBit - 1
                                                 : kAllOnes;
    const auto value = cells::value_of(decimal->digits, 10);
    if (value && *value <= most)
      return Id{static_cast<RawId>(decimal->negative ? -*value : *value), false};
    return Id{hash_id(std::string(decimal->negative ? "-" : "").append(decimal->digits)), true};
  }
  if (kind != Kind::text && cells::says_missing(item)) return std::nullopt;
  return Id{hash_id(item), true};
}

cells::List IdSurvey::see_cell(std::string_view cell, std::vector<std::string_view>& parts,
                               const Place& place) {
  const cells::List list = cells::as_list(cell, parts);
  if (list != cells::List::none && list != cells::List::codes) {
    lists.add(cell, place);
    if (list == cells::List::barred) barred.add(cell, place);
    if (list == cells::List::grouped) grouped.add(cell, place);
  } else if (!cells::as_hex(cell) && !cells::as_number(cell) && !cells::says_missing(cell)) {
    words.add(cell, place);
    if (list == cells::List::codes) codes.add(cell, place);
    if (cell.find_first_of(",;:^") != std::string_view::npos || std::ranges::count(cell, ' ') > 1)
      compounds.add(cell, place);
  }
  return list;
}

void IdSurvey::see_string(std::string_view item) {
  traits |= cells::says_missing(item) ? decorated : 0;  // Typed data has null for that.
  widths |= std::uint64_t{1} << std::min<std::size_t>(item.size(), 63);
  traits |= item.size() > 1 && item[0] == '0' ? padded : 0;
  traits |= item.starts_with("-0") || item.find_first_of("+.xX") != std::string_view::npos
                ? decorated
                : 0;
  for (const char c : item)
    traits |= absl::ascii_isupper(c) ? upper_case : absl::ascii_islower(c) ? lower_case : 0;
}

void IdSurvey::see_item(std::string_view item, const Place& place) {
  if (cells::says_missing(item)) return missing.add(item, place);
  ++items;
  items_of_eight += item.size() == 8 ? 1 : 0;
  if (!cells::as_hex(item)) not_hex.add(item, place);
  if (cells::has_points_between_groups(item)) pointed.add(item, place);
  if (const auto decimal = cells::as_decimal(item)) {
    const std::uint64_t value = cells::value_of(decimal->digits, 10).value_or(kAllOnes);
    negative |= decimal->negative;
    if (!decimal->negative) largest = std::max(largest, value);
    if (decimal->has_point && value > std::uint64_t{1} << 53) rounded.add(item, place);
    return;
  }
  not_decimal.add(item, place);
  if (cells::is_scientific(item)) scientific.add(item, place);
}

void IdSurvey::merge(const IdSurvey& later) {
  items += later.items;
  items_of_eight += later.items_of_eight;
  largest = std::max(largest, later.largest);
  negative |= later.negative;
  traits |= later.traits;
  widths |= later.widths;
  using S = IdSurvey;
  for (const auto sort :
       {&S::not_hex, &S::not_decimal, &S::pointed, &S::missing, &S::scientific, &S::rounded,
        &S::lists, &S::barred, &S::grouped, &S::codes, &S::compounds, &S::words})
    (this->*sort).merge(later.*sort);
}

IdSpelling IdSurvey::spelling(bool criteo) const {
  using enum IdSpelling::Kind;
  const bool may_be_decimal = !not_decimal && !(criteo && !not_hex && items_of_eight == items);
  // As numbers, the strings "007" and "7" would be one id, and so would "ab" and "AB".
  const bool would_merge = traits >= (upper_case | lower_case) ||
                           ((traits & padded) != 0 && !std::has_single_bit(widths));
  return {.kind = would_merge      ? text
                  : may_be_decimal ? decimal
                  : not_hex        ? text
                                   : hex,
          .lists = lists && !words ? IdSpelling::Lists::any
                   : barred        ? IdSpelling::Lists::barred
                                   : IdSpelling::Lists::none,
          .clashing_signs = may_be_decimal && negative && largest >= kSignBit};
}

}  // namespace embsim
