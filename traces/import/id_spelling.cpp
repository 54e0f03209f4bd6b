#include "traces/import/id_spelling.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <limits>

#include "core/element_math.h"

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
    return Id{hash_id((decimal->negative ? "-" : "") + std::string(decimal->digits)), true};
  }
  if (kind != Kind::text && cells::says_missing(item)) return std::nullopt;
  return Id{hash_id(item), true};
}

cells::List IdSurvey::see_cell(std::string_view cell, std::vector<std::string_view>& parts,
                               const Place& place) {
  const cells::List list = cells::as_list(cell, parts);
  if (list != cells::List::none) {
    lists.add(cell, place);
    barred += list == cells::List::barred ? 1 : 0;
    grouped += list == cells::List::grouped ? 1 : 0;
  } else if (!cells::as_hex(cell) && !cells::as_number(cell) && !cells::says_missing(cell)) {
    ++words;
    if (cell.find_first_of(",;:^") != std::string_view::npos) compounds.add(cell, place);
  }
  return list;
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
  not_hex.merge(later.not_hex);
  pointed.merge(later.pointed);
  compounds.merge(later.compounds);
  not_decimal.merge(later.not_decimal);
  missing.merge(later.missing);
  scientific.merge(later.scientific);
  rounded.merge(later.rounded);
  lists.merge(later.lists);
  barred += later.barred;
  grouped += later.grouped;
  words += later.words;
}

IdSpelling IdSurvey::spelling(bool criteo) const {
  using enum IdSpelling::Kind;
  const bool may_be_decimal = !not_decimal && !(criteo && !not_hex && items_of_eight == items);
  return {.kind = may_be_decimal ? decimal
                  : not_hex      ? text
                                 : hex,
          .lists = lists && words == 0 ? IdSpelling::Lists::any
                   : barred > 0        ? IdSpelling::Lists::barred
                                       : IdSpelling::Lists::none,
          .clashing_signs = may_be_decimal && negative && largest >= kSignBit};
}

}  // namespace embsim
