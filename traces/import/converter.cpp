#include "traces/import/converter.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include "core/element_math.h"
#include "core/text.h"
#include "traces/format.h"

namespace embsim {
namespace {

using enum Field::Role;
using Kind = IdSpelling::Kind;

/// A cell of at most 15 hex digits, as nearly all ids are, read in one go both ways.
struct ShortDigits {
  static constexpr int kLetter = 16;
  static constexpr int kOther = 32;

  explicit ShortDigits(std::string_view cell) {
    if (cell.size() == 8 && read_eight_with_a_letter(&cell.front())) return;
    static constexpr auto kCodes = [] {
      std::array<std::uint8_t, 256> codes{};
      codes.fill(kOther);
      for (int digit = 0; digit < 10; ++digit) codes['0' + digit] = digit;
      for (int digit = 0; digit < 6; ++digit)
        codes['a' + digit] = codes['A' + digit] = kLetter + 10 + digit;
      return codes;
    }();
    if (cell.size() > 15) seen = kOther;
    for (const unsigned char c : cell.substr(0, 15)) {
      const unsigned code = kCodes[c];
      seen |= code;
      hex = hex << 4 | (code & 15);
      decimal = decimal * 10 + code;
    }
  }

  /// Criteo's ids, as one word. Adding 0x80 - c to a byte below 0x80 sets its top bit if it is c or
  /// more.
  bool read_eight_with_a_letter(const char* text) {
    constexpr std::uint64_t kEach = 0x0101010101010101;
    std::uint64_t bytes = 0;
    std::memcpy(&bytes, text, sizeof bytes);
    const auto between = [](std::uint64_t word, char low, char high) {
      return (word + kEach * (0x80 - low)) & ~(word + kEach * (0x7f - high)) & kEach * 0x80;
    };
    const std::uint64_t letters = between(bytes | kEach * 0x20, 'a', 'f');
    if (((letters | between(bytes, '0', '9')) & ~bytes) != kEach * 0x80 || letters == 0)
      return false;
    std::uint64_t word = (bytes & kEach * 0x0f) + (letters >> 7) * 9;
    word = (word << 4 | word >> 8) & 0x00ff00ff00ff00ff;
    word = (word << 8 | word >> 16) & 0x0000ffff0000ffff;
    hex = (word << 16 | word >> 32) & 0xffffffff;
    seen = kLetter;
    return true;
  }

  bool is_hex() const { return seen < kOther; }
  bool is_decimal() const { return seen < kLetter; }

  unsigned seen = 0;
  std::uint64_t hex = 0;
  std::uint64_t decimal = 0;
};

/// Equal for equal cells, and for 17850 and 17850.0.
RawId bag_key_of(std::string_view cell) {
  const auto number = cells::as_decimal(cell);
  return number && !number->negative ? hash_id(number->digits) : hash_id(cell);
}

}  // namespace

Converter::Converter(const ImportPlan& plan, const ImportOptions& options, const Reading& reading,
                     std::string name)
    : records(plan.features.size()),
      survey(plan),
      plan_(plan),
      options_(options),
      reading_(reading),
      name_(std::move(name)) {
  for (const TableSpec& table : reading.schema.tables) {
    heights_.push_back(table.ids != IdMode::identity ? -1
                       : table.rows > 0              ? table.rows
                                                     : trace_format::kMaxRows);
  }
}

void Converter::add_row(std::int64_t line, std::span<const std::string_view> cells,
                        std::span<const std::size_t> columns) {
  line_ = line;
  if (records.rows == 0) survey.absent.assign(columns.size(), false);
  const std::size_t features = records.features.size();
  for (std::size_t f = 0; f < features; ++f) add_ids(f, cells[columns[f]]);
  for (std::size_t f = features; f < columns.size(); ++f) {
    if (plan_.fields[f].role == dense) {
      records.dense.push_back(measure(f, cells[columns[f]]));  // The commonest, without the switch.
    } else {
      add_cell(f, cells[columns[f]]);
    }
  }
  end_row();
}

void Converter::add_row(std::int64_t line, std::span<const std::vector<std::string>> cells) {
  line_ = line;
  for (std::size_t f = 0; f < cells.size(); ++f) {
    const Field::Role role = plan_.fields[f].role;
    if (role == ids || (role == dense && !cells[f].empty())) {
      for (const std::string& cell : cells[f]) add_cell(f, cell);
    } else {
      add_cell(f, cells[f].empty() ? "" : std::string_view(cells[f].front()));
    }
  }
  end_row();
}

void Converter::reserve(std::int64_t rows) {
  for (Records::Feature& feature : records.features) {
    feature.ids.reserve(rows);
    feature.starts.reserve(rows + 1);
  }
  records.dense.reserve(rows * reading_.schema.dense_features);
}

void Converter::adopt(Records rows, std::int64_t first_row) {
  records = std::move(rows);
  counts_rows_ = true;
  survey.rows = records.rows;
  survey.absent.assign(survey.absent.size(), false);
  line_ = first_row;
  require_dense_features(std::ssize(records.dense) / records.rows);
  for (std::size_t f = 0; f < records.features.size(); ++f) {
    const Records::Feature& feature = records.features[f];
    const int table = plan_.features[f].table;
    IdSurvey& seen = survey.tables[table];
    const bool identity = reading_.schema.tables[table].ids == IdMode::identity;
    seen.items += std::ssize(feature.ids);
    for (std::int64_t i = 0; i < std::ssize(feature.ids); ++i) {
      const RawId id = feature.ids[i];
      const bool pruned = id == kPruned && plan_.prunes;
      seen.negative |= id < 0 && !pruned;
      seen.largest = std::max<std::uint64_t>(seen.largest, std::max<RawId>(id, 0));
      const bool fits =
          identity ? pruned || static_cast<std::uint64_t>(id) < heights_[table] : !pruned;
      if (fits || survey.fault) continue;
      line_ =
          first_row + (std::ranges::upper_bound(feature.starts, i) - feature.starts.begin()) - 1;
      if (identity) {
        note_bad_row_number(f, std::to_string(id), !in_range(id, trace_format::kMaxRows));
      } else {
        survey.fault.emplace(place(f), "holds -1, a pruned id, which only an identity table keeps",
                             "pass --ids identity");
      }
    }
  }
}

void Converter::add_cell(std::size_t field, std::string_view cell) {
  switch (plan_.fields[field].role) {
    case ids:
      return add_ids(field, cell);
    case dense:
      return records.dense.push_back(measure(field, cell));
    case label:
      return records.labels.push_back(measure(field, cell));
    case timestamp:
      if (const auto time = moment(field, cell, reading_.timestamps_day_first, survey.timestamps)) {
        return records.timestamps.push_back(time->whole);
      }
      throw Error(place(field), in_quotes(cell) + " is neither a number nor a date",
                  "write dates as in 2010-12-31 08:26:00, or pass --timestamp none");
    case sort_key: {
      if (cell.empty())
        throw Error(place(field), "is empty, so the row has no place in the order",
                    "mend or remove the row");
      const auto key = moment(field, cell, reading_.sort_keys_day_first, survey.sort_keys);
      if (!reading_.sorts_text) return records.sort_moments.push_back(key.value_or(Moment()));
      records.sort_texts.emplace_back(cell);
      return;
    }
    case bag_key:
      if (cells::is_scientific(cell) && !cells::exact_scientific(cell)) {
        throw Error(place(field),
                    in_quotes(cell) + " is in scientific notation, so the key may have lost digits",
                    "export the column as integers or as text");
      }
      if (cell.empty()) survey.empty_bag_keys.add(cell, [&] { return place(field); });
      return records.bag_keys.push_back(bag_key_of(cell));
    case weights:
      return;  // Only arrays have them.
  }
}

[[gnu::always_inline]] inline void Converter::add_ids(std::size_t feature, std::string_view cell) {
  if (cell.empty()) return;
  const int table = plan_.features[feature].table;
  const Kind kind = reading_.spellings[table].kind;
  const ShortDigits digits(cell);
  const std::uint64_t id = kind == Kind::hex ? digits.hex : digits.decimal;
  IdSurvey& seen = survey.tables[table];
  const bool usual =
      digits.is_decimal() || (digits.is_hex() && kind == Kind::hex && seen.not_decimal);
  if (!usual || kind == Kind::text || id >= heights_[table]) return add_unusual_ids(feature, cell);

  ++seen.items;
  seen.items_of_eight += cell.size() == 8 ? 1 : 0;
  seen.not_decimal.count += digits.is_decimal() ? 0 : 1;
  seen.largest = std::max(seen.largest, digits.is_decimal() ? digits.decimal : 0);
  records.features[feature].ids.push_back(static_cast<RawId>(id));
}

void Converter::add_unusual_ids(std::size_t feature, std::string_view cell) {
  const int table = plan_.features[feature].table;
  bool is_list = options_.list_separator.value_or(0) != 0;
  if (options_.list_separator) {
    if (is_list) cells::split_list(cell, *options_.list_separator, items_);
  } else {
    const cells::List list =
        survey.tables[table].see_cell(cell, items_, [&] { return place(feature); });
    const IdSpelling::Lists lists = reading_.spellings[table].lists;
    is_list = lists == IdSpelling::Lists::any
                  ? list != cells::List::none
                  : lists == IdSpelling::Lists::barred && list == cells::List::barred;
  }
  if (!is_list) return add_item(feature, cell);
  for (const std::string_view item : items_) add_item(feature, item);
}

void Converter::add_item(std::size_t feature, std::string_view item) {
  if (const auto digits = cells::exact_scientific(item)) return add_item(feature, *digits);
  const int table = plan_.features[feature].table;
  survey.tables[table].see_item(item, [&] { return place(feature); });
  const auto id = reading_.spellings[table].read(item);
  if (!id) return;
  records.features[feature].ids.push_back(id->value);
  if (reading_.schema.tables[table].ids != IdMode::identity) return;
  if (id->hashed || static_cast<std::uint64_t>(id->value) >= heights_[table]) {
    note_bad_row_number(feature, item, id->hashed || !in_range(id->value, trace_format::kMaxRows));
  }
}

void Converter::note_bad_row_number(std::size_t feature, std::string_view id,
                                    bool beyond_any_table) {
  const int table = plan_.features[feature].table;
  if (survey.fault) return;
  if (reading_.spellings[table].kind == Kind::text) {
    survey.fault.emplace(
        place(feature), "holds text, which cannot be a row number",
        "pass --ids dense to number the ids, or --ids modulo with --rows to hash them");
  } else if (beyond_any_table) {
    survey.fault.emplace(
        place(feature), fmt::format("has id {}, but rows run from 0 to 2^62 - 1", in_quotes(id)),
        "pass --ids dense to number the ids, or --ids modulo with --rows to fold them");
  } else {
    survey.fault.emplace(place(feature),
                         fmt::format("has id {}, but the table has {} rows", id, heights_[table]),
                         "pass --ids modulo to fold ids into the table, or raise --rows");
  }
}

float Converter::measure(std::size_t field, std::string_view cell) const {
  if (cell.empty()) return std::numeric_limits<float>::quiet_NaN();
  if (const ShortDigits digits(cell); digits.is_decimal())
    return static_cast<float>(static_cast<std::int64_t>(digits.decimal));
  if (const auto value = cells::as_measure(cell, decimal_comma_)) return *value;
  throw Error(place(field), in_quotes(cell) + " is not a number that fp32 can hold",
              plan_.fields[field].role == label ? "pass --label with another column, or none"
                                                : "pass --dense with other columns, or none");
}

std::optional<Moment> Converter::moment(std::size_t field, std::string_view cell, bool day_first,
                                        MomentSurvey& column) {
  using Order = ParsedMoment::Order;
  const auto where = [&] { return place(field); };
  const auto parsed = parse_moment(cell, day_first);
  (!parsed ? column.others : parsed->is_date ? column.dates : column.numbers).add(cell, where);
  if (!parsed) return std::nullopt;
  if (parsed->order != Order::no_matter) {
    (parsed->order == Order::either        ? column.either_order
     : parsed->order == Order::month_first ? column.month_first
                                           : column.day_first)
        .add(cell, where);
  }
  return parsed->moment;
}

void Converter::end_row() {
  for (Records::Feature& feature : records.features)
    feature.starts.push_back(std::ssize(feature.ids));
  survey.rows = ++records.rows;
  require_dense_features(std::ssize(records.dense) -
                         std::exchange(dense_before_, records.dense.size()));
}

void Converter::require_dense_features(std::int64_t count) {
  if (!survey.dense_features) survey.dense_features = static_cast<int>(count);
  if (count == reading_.schema.dense_features || survey.fault) return;
  survey.fault.emplace(fmt::format("{}:{}", name_, line_),
                       fmt::format("has {}, but the first row has {}",
                                   counted(count, "dense value"), reading_.schema.dense_features),
                       "give every row the same number, or pass --dense none");
}

std::string Converter::place(std::size_t field) const {
  return fmt::format("{}{}{}: column {}", name_, counts_rows_ ? ": sample " : ":", line_,
                     in_quotes(plan_.fields[field].column));
}

}  // namespace embsim
