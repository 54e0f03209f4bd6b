#include "traces/import/inferred_schema.h"

#include "core/base/text.h"

namespace embsim {
namespace {

using enum KeptColumn::Role;
using cells::Spelling;

std::string shown(const cells::Occurrences& sightings) { return in_quotes(sightings.cell); }

bool sorts_as_text(const MomentSurvey& keys) {
  return keys[Spelling::other] || (keys[Spelling::number] && keys[Spelling::date]);
}

void review_dates(const MomentSurvey& column, const ImportOptions& options) {
  const bool day_first = options.day_first.value_or(bool(column[Spelling::day_first]));
  if (const auto& against =
          day_first ? column[Spelling::month_first] : column[Spelling::day_first]) {
    throw Error(
        against.place,
        fmt::format("{} has its {} first, but {}", shown(against), day_first ? "month" : "day",
                    options.day_first ? "`dates` says otherwise"
                                      : shown(column[Spelling::day_first]) + " its day"),
        "write all dates alike, best as 2010-12-31");
  }
  if (column[Spelling::either_order] && !column[Spelling::day_first] &&
      !column[Spelling::month_first] && !options.day_first) {
    throw Error(column[Spelling::either_order].place,
                shown(column[Spelling::either_order]) +
                    " could have its day or its month first, and no other date tells",
                "pass `dates=dmy` or `dates=mdy`");
  }
}

void review_lists(const IdSurvey& ids, IdSpelling::Lists lists, std::vector<std::string>& notes) {
  const auto& [count, cell, place] = ids.lists;
  if (2 * ids.codes.count > ids.words.count && lists == IdSpelling::Lists::none)
    throw Error(ids.codes.place, shown(ids.codes) + " could be one id or a list of them",
                "pass `list_separator=space`, or `list_separator=none`");
  if (lists == IdSpelling::Lists::any && ids.grouped.count == count) {
    throw Error(place, in_quotes(cell) + " could be one number or a list of ids",
                "for a list, name its `list_separator`; otherwise save numbers as plain digits");
  }
  if (lists == IdSpelling::Lists::any) {
    notes.push_back(fmt::format(
        "{}: cells such as {} are read as lists; `list_separator=none` keeps them whole", place,
        in_quotes(cell)));
  } else if (lists == IdSpelling::Lists::barred) {
    notes.push_back(fmt::format(
        "{}: cells are split into ids at |; `list_separator=none` keeps them whole", place));
  } else if (count > ids.words.count) {
    notes.push_back(
        fmt::format("{}: {} looks like a list, but other cells hold words, so each cell is one id; "
                    "`list_separator` splits them",
                    place, in_quotes(cell)));
  } else if (ids.compounds) {
    notes.push_back(
        fmt::format("{}: a cell such as {} is one id; if it is a list, name its `list_separator`",
                    ids.compounds.place, shown(ids.compounds)));
  }
}

void review_ids(const IdSurvey& ids, const IdSpelling& spelling, std::vector<std::string>& notes) {
  constexpr const char* kExport = "export the column as integers or as text";
  if (ids.scientific &&
      2 * (std::min(ids.not_decimal.count, ids.not_hex.count) - ids.scientific.count) < ids.items) {
    throw Error(
        ids.scientific.place,
        shown(ids.scientific) + " is in scientific notation, so the id may have lost digits",
        kExport);
  }
  // Not if all are such as 17.000, nor among words.
  if (ids.pointed && (ids.not_decimal || ids.not_hex.count < ids.items) &&
      ids.not_hex.count == ids.pointed.count) {
    throw Error(ids.pointed.place,
                shown(ids.pointed) + " could have a decimal point, or a point between thousands",
                "save ids as plain digits");
  }
  if (ids.rounded && spelling.kind == IdSpelling::Kind::decimal) {
    throw Error(
        ids.rounded.place,
        shown(ids.rounded) + " was kept as a float, and is so large that it may have lost digits",
        kExport);
  }
  if (ids.not_decimal && ids.not_decimal.count * 2 < ids.items) {
    notes.push_back(fmt::format("{}: {} is not a decimal number, so all its ids are read as {}",
                                ids.not_decimal.place, shown(ids.not_decimal),
                                spelling.kind == IdSpelling::Kind::hex ? "hex" : "text"));
  } else if (ids.not_decimal && ids.not_hex && ids.not_hex.count * 10 <= ids.items * 3) {
    notes.push_back(fmt::format("{}: {} is not a hex number, so all its ids are read as text",
                                ids.not_hex.place, shown(ids.not_hex)));
  }
  if (ids.missing && spelling.kind != IdSpelling::Kind::text) {
    notes.push_back(fmt::format("{}: {} is read as no id, here and in {} in all", ids.missing.place,
                                shown(ids.missing), pluralize(ids.missing.count, "cell")));
  }
}

/// Whether its largest id would make a table of far more rows than there are lookups.
bool is_outsized(const IdSurvey& ids) {
  constexpr std::uint64_t kTall = 100'000'000;
  return ids.largest >= kTall && ids.largest / 100 > static_cast<std::uint64_t>(ids.items);
}

}  // namespace

void ColumnStats::merge(const ColumnStats& later) {
  rows += later.rows;
  empty_rows += later.empty_rows;
  for (std::size_t t = 0; t < tables.size(); ++t) tables[t].merge(later.tables[t]);
  for (std::size_t s = 0; s < timestamps.by_spelling.size(); ++s) {
    timestamps.by_spelling[s].merge(later.timestamps.by_spelling[s]);
    sort_keys.by_spelling[s].merge(later.sort_keys.by_spelling[s]);
  }
  empty_bag_keys.merge(later.empty_bag_keys);
  if (!dense_features) dense_features = later.dense_features;
  if (!fault) fault = later.fault;
}

InferredSchema::InferredSchema(const ImportPlan& plan, const ImportOptions& options,
                               const ColumnStats& survey)
    : schema{.features = plan.features,
             .has_weights = plan.layout().weighted,
             .has_timestamps = plan.has(timestamp),
             .has_labels = plan.has(label),
             .dense_features = survey.dense_features.value_or(0)},
      timestamps_day_first(
          options.day_first.value_or(bool(survey.timestamps[Spelling::day_first]))),
      sort_keys_day_first(options.day_first.value_or(bool(survey.sort_keys[Spelling::day_first]))),
      sorts_text(sorts_as_text(survey.sort_keys)) {
  for (std::size_t t = 0; t < plan.tables.size(); ++t) {
    spellings.push_back(survey.tables[t].spelling(plan.layout().criteo));
    const bool own_rows = survey.tables[t].fits_identity() && !plan.layout().hashes &&
                          spellings[t].kind == IdSpelling::Kind::decimal;
    TableSpec& table = schema.tables.emplace_back(plan.tables[t].spec);
    table.ids = plan.tables[t].ids.value_or(table.rows > 0 ? IdMode::modulo
                                            : own_rows     ? IdMode::identity
                                                           : IdMode::dense);
  }
}

std::vector<std::string> review(const ImportPlan& plan, const ImportOptions& options,
                                const ColumnStats& survey) {
  const InferredSchema reading(plan, options, survey);
  std::vector<std::string> notes;
  for (std::size_t t = 0; t < plan.tables.size(); ++t) {
    const IdSurvey& ids = survey.tables[t];
    const TableSpec& table = reading.schema.tables[t];
    review_lists(ids, reading.spellings[t].lists, notes);
    review_ids(ids, reading.spellings[t], notes);
    if (table.ids == IdMode::identity && table.rows == 0 && !plan.tables[t].ids &&
        is_outsized(ids)) {
      notes.push_back(
          fmt::format("table {}: its few ids run to {}, which becomes its height; if they are "
                      "hashes, pass `ids=dense` or `rows`",
                      in_quotes(table.name), with_commas(static_cast<std::int64_t>(ids.largest))));
    }
  }

  const MomentSurvey& times = survey.timestamps;
  if (times[Spelling::number] && times[Spelling::date]) {
    throw Error(times[Spelling::number].place,
                fmt::format("{} is a number, but {} is a date", shown(times[Spelling::number]),
                            shown(times[Spelling::date])),
                "write all times alike, or pass `timestamp=none`");
  }
  review_dates(times, options);
  const MomentSurvey& keys = survey.sort_keys;
  if (!reading.sorts_text) {
    review_dates(keys, options);
  } else if (keys[Spelling::date]) {
    const cells::Occurrences& odd =
        keys[Spelling::other] ? keys[Spelling::other] : keys[Spelling::number];
    throw Error(odd.place, shown(odd) + " is not a date, as others are, so the rows have no order",
                "mend or remove the row");
  } else {
    notes.push_back(
        fmt::format("{}: {} is neither a number nor a date, so the rows are sorted as text",
                    keys[Spelling::other].place, shown(keys[Spelling::other])));
  }

  if (const cells::Occurrences& empty = survey.empty_bag_keys) {
    notes.push_back(fmt::format("{} is empty here and in {} in all; each run of them is one sample",
                                empty.place, pluralize(empty.count, "row")));
  }
  if (survey.empty_rows > 0) {
    notes.push_back(
        fmt::format("skipped {} with only empty cells", pluralize(survey.empty_rows, "row")));
  }
  return notes;
}

}  // namespace embsim
