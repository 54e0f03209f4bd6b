#include "traces/import/inferred_schema.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include <algorithm>
#include <bit>
#include <limits>

#include "core/base/text.h"
#include "core/portable/element_math.h"

namespace embsim {
namespace {

using enum KeptColumn::Role;
using enum cells::TimeSpelling;
using Kind = IdSpelling::Kind;
using Lists = IdSpelling::Lists;
using Notes = std::vector<std::string>;

constexpr std::uint64_t kSignBit = std::uint64_t{1} << 63;
constexpr std::uint64_t kAllOnes = std::numeric_limits<std::uint64_t>::max();

/// An error whose cause starts with the first of the cells, and goes on with `what`.
Error error_at(const Occurrences& cells, const std::string& what, const char* hint) {
  return {cells.place, in_quotes(cells.cell) + " " + what, hint};
}

/// A note that points to the first of the cells, which it shows between `before` and `after`.
std::string note_at(const Occurrences& cells, const char* before, const std::string& after) {
  return fmt::format("{}: {}{} {}", cells.place, before, in_quotes(cells.cell), after);
}

bool has_day_first(const TimeStats& times, const ImportOptions& options) {
  return options.day_first.value_or(bool(times[day_first]));
}

void review_dates(const TimeStats& times, const ImportOptions& options) {
  const bool by_day = has_day_first(times, options);
  if (const Occurrences& against = times[by_day ? month_first : day_first]) {
    const std::string but = options.day_first ? "`dates` says otherwise"
                                              : in_quotes(times[day_first].cell) + " its day";
    throw error_at(against, fmt::format("has its {} first, but {}", by_day ? "month" : "day", but),
                   "write all dates alike, best as 2010-12-31");
  }
  if (times[either_order] && !times[day_first] && !times[month_first] && !options.day_first)
    throw error_at(times[either_order],
                   "could have its day or its month first, and no other date tells",
                   "pass `dates=dmy` or `dates=mdy`");
}

void review_lists(const IdStats& ids, Lists lists, Notes& notes) {
  if (2 * ids.codes.count > ids.words.count && lists == Lists::none)
    throw error_at(ids.codes, "could be one id or a list of them",
                   "pass `list_separator=space`, or `list_separator=none`");
  if (lists == Lists::any && ids.grouped.count == ids.lists.count)
    throw error_at(ids.lists, "could be one number or a list of ids",
                   "for a list, name its `list_separator`; otherwise save numbers as plain digits");
  if (lists == Lists::any) {
    notes.push_back(note_at(ids.lists, "cells such as ",
                            "are read as lists; `list_separator=none` keeps them whole"));
  } else if (lists == Lists::barred) {
    notes.push_back(ids.lists.place +
                    ": cells are split into ids at |; `list_separator=none` keeps them whole");
  } else if (ids.lists.count > ids.words.count) {
    notes.push_back(
        note_at(ids.lists, "",
                "looks like a list, but other cells hold words, so each cell is one id; "
                "`list_separator` splits them"));
  } else if (ids.compounds) {
    notes.push_back(note_at(ids.compounds, "a cell such as ",
                            "is one id; if it is a list, name its `list_separator`"));
  }
}

/// Whether a column of numbers has a spreadsheet's row of totals, at most one for each file.
bool has_row_of_totals(const IdStats& ids, std::int64_t files) {
  const bool is_typed = ids.widths != 0;
  return !is_typed && ids.not_hex.count <= files && ids.not_hex.count < ids.items &&
         absl::StrContains(absl::AsciiStrToLower(ids.not_hex.cell), "total");
}

void review_ids(const IdStats& ids, Kind kind, Notes& notes) {
  constexpr const char* kExport = "export the column as integers or as text";
  const std::int64_t words =
      std::min(ids.not_decimal.count, ids.not_hex.count) - ids.scientific.count;
  if (ids.scientific && 2 * words < ids.items)
    throw error_at(ids.scientific, "is in scientific notation, so the id may have lost digits",
                   kExport);
  // Points are harmless if all ids are like 17.000, and among words.
  if (ids.pointed && (ids.not_decimal || ids.not_hex.count < ids.items) &&
      ids.not_hex.count == ids.pointed.count)
    throw error_at(ids.pointed, "could have a decimal point, or a point between thousands",
                   "save ids as plain digits");
  if (ids.rounded && kind == Kind::decimal)
    throw error_at(ids.rounded, "was kept as a float, and is so large that it may have lost digits",
                   kExport);
  const std::string outcome =
      fmt::format("so all its ids are read as {}", kind == Kind::hex ? "hex" : "text");
  if (ids.not_decimal && ids.not_decimal.count * 2 < ids.items) {
    notes.push_back(note_at(ids.not_decimal, "", "is not a decimal number, " + outcome));
  } else if (ids.not_decimal && ids.not_hex && ids.not_hex.count * 10 <= ids.items * 3) {
    notes.push_back(note_at(ids.not_hex, "", "is not a hex number, " + outcome));
  }
  if (ids.missing && kind != Kind::text) {
    const std::string count = pluralize(ids.missing.count, "cell");
    notes.push_back(note_at(ids.missing, "", "is read as no id, here and in " + count + " in all"));
  }
}

/// Whether the largest id would make a table of far more rows than there are lookups.
bool is_outsized(const IdStats& ids) {
  constexpr std::uint64_t kTall = 100'000'000;
  return ids.largest >= kTall && ids.largest / 100 > static_cast<std::uint64_t>(ids.items);
}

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

cells::List IdStats::see_cell(std::string_view cell, std::vector<std::string_view>& parts,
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

void IdStats::see_string(std::string_view item) {
  traits |= cells::says_missing(item) ? decorated : 0;  // Typed data has null for that.
  widths |= std::uint64_t{1} << std::min<std::size_t>(item.size(), 63);
  traits |= item.size() > 1 && item[0] == '0' ? padded : 0;
  traits |= item.starts_with("-0") || item.find_first_of("+.xX") != std::string_view::npos
                ? decorated
                : 0;
  for (const char c : item)
    traits |= absl::ascii_isupper(c) ? upper_case : absl::ascii_islower(c) ? lower_case : 0;
}

void IdStats::see_item(std::string_view item, const Place& place) {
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

void IdStats::merge(const IdStats& later) {
  items += later.items;
  items_of_eight += later.items_of_eight;
  largest = std::max(largest, later.largest);
  negative |= later.negative;
  traits |= later.traits;
  widths |= later.widths;
  using S = IdStats;
  for (const auto sort :
       {&S::not_hex, &S::not_decimal, &S::pointed, &S::missing, &S::scientific, &S::rounded,
        &S::lists, &S::barred, &S::grouped, &S::codes, &S::compounds, &S::words})
    (this->*sort).merge(later.*sort);
}

IdSpelling IdStats::spelling(bool criteo) const {
  using enum Kind;
  const bool may_be_decimal = !not_decimal && !(criteo && !not_hex && items_of_eight == items);
  // As numbers, the strings "007" and "7" would be one id, and so would "ab" and "AB".
  const bool would_merge = traits >= (upper_case | lower_case) ||
                           ((traits & padded) != 0 && !std::has_single_bit(widths));
  return {.kind = would_merge      ? text
                  : may_be_decimal ? decimal
                  : not_hex        ? text
                                   : hex,
          .lists = lists && !words ? Lists::any
                   : barred        ? Lists::barred
                                   : Lists::none,
          .clashing_signs = may_be_decimal && negative && largest >= kSignBit};
}

void ColumnStats::merge(const ColumnStats& later) {
  rows += later.rows;
  empty_rows += later.empty_rows;
  for (std::size_t t = 0; t < tables.size(); ++t) tables[t].merge(later.tables[t]);
  for (std::size_t s = 0; s < timestamps.size(); ++s) {
    timestamps[s].merge(later.timestamps[s]);
    sort_keys[s].merge(later.sort_keys[s]);
  }
  empty_bag_keys.merge(later.empty_bag_keys);
  if (!dense_features) dense_features = later.dense_features;
  if (!fault) fault = later.fault;
}

InferredSchema::InferredSchema(const ImportPlan& plan, const ColumnStats& stats)
    : schema{.features = plan.features,
             .has_weights = plan.layout().weighted,
             .has_timestamps = plan.has(timestamp),
             .has_labels = plan.has(label),
             .dense_features = stats.dense_features.value_or(0)},
      timestamps_day_first(has_day_first(stats.timestamps, plan.options)),
      sort_keys_day_first(has_day_first(stats.sort_keys, plan.options)),
      sorts_text(stats.sort_keys[other] || (stats.sort_keys[number] && stats.sort_keys[date])) {
  for (std::size_t t = 0; t < plan.tables.size(); ++t) {
    spellings.push_back(stats.tables[t].spelling(plan.layout().criteo));
    const bool own_rows = stats.tables[t].fits_identity() && !plan.layout().hashes &&
                          spellings[t].kind == Kind::decimal;
    TableSpec& table = schema.tables.emplace_back(plan.tables[t].spec);
    table.ids = plan.tables[t].ids.value_or(table.rows > 0 ? IdMode::modulo
                                            : own_rows     ? IdMode::identity
                                                           : IdMode::dense);
  }
}

void review(const ImportPlan& plan, const ColumnStats& stats, Notes& notes) {
  const InferredSchema inferred(plan, stats);
  for (std::size_t t = 0; t < plan.tables.size(); ++t) {
    const IdStats& ids = stats.tables[t];
    const TableSpec& table = inferred.schema.tables[t];
    if (!plan.tables[t].ids && has_row_of_totals(ids, std::ssize(plan.sources)))
      throw error_at(ids.not_hex, "stands among numbers, so its row may hold totals",
                     "remove the row; if it is an id, pass `ids=dense`");
    review_lists(ids, inferred.spellings[t].lists, notes);
    review_ids(ids, inferred.spellings[t].kind, notes);
    if (table.ids == IdMode::modulo && !plan.tables[t].ids &&
        inferred.spellings[t].kind == Kind::text) {
      notes.push_back(fmt::format(
          "table {}: its ids are words, which are hashed onto its {}, so ids may share a row "
          "while other rows stay unused; `ids=dense` gives each id a row of its own",
          in_quotes(table.name), pluralize(table.rows, "row")));
    }
    if (table.ids == IdMode::identity && table.rows == 0 && !plan.tables[t].ids &&
        is_outsized(ids)) {
      notes.push_back(
          fmt::format("table {}: its few ids run to {}, which becomes its height; if they are "
                      "hashes, pass `ids=dense` or `rows`",
                      in_quotes(table.name), with_commas(static_cast<std::int64_t>(ids.largest))));
    }
  }

  const TimeStats& times = stats.timestamps;
  if (times[number] && times[date])
    throw error_at(times[number], "is a number, but " + in_quotes(times[date].cell) + " is a date",
                   "write all times alike, or pass `timestamp=none`");
  review_dates(times, plan.options);
  const TimeStats& keys = stats.sort_keys;
  if (!inferred.sorts_text) {
    review_dates(keys, plan.options);
  } else if (keys[date]) {
    throw error_at(keys[keys[other] ? other : number],
                   "is not a date, as others are, so the rows have no order",
                   "mend or remove the row");
  } else {
    notes.push_back(
        note_at(keys[other], "", "is neither a number nor a date, so the rows are sorted as text"));
  }

  if (const Occurrences& empty = stats.empty_bag_keys) {
    notes.push_back(fmt::format("{} is empty here and in {} in all; each run of them is one sample",
                                empty.place, pluralize(empty.count, "row")));
  }
  if (stats.empty_rows > 0) {
    notes.push_back(
        fmt::format("skipped {} with only empty cells", pluralize(stats.empty_rows, "row")));
  }
}

}  // namespace embsim
