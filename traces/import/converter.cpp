#include "traces/import/converter.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "core/base/text.h"
#include "core/portable/element_math.h"
#include "traces/format.h"

namespace embsim {
namespace {

using enum KeptColumn::Role;
using Kind = IdSpelling::Kind;

/// Reads a cell of at most 15 digits, as nearly all ids are, as hex and as decimal in one go.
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

  /// Reads Criteo's ids as one word. Adding 0x80 - c to a byte below 0x80 sets its top bit if the
  /// byte is c or more.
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

}  // namespace

Converter::Converter(const ImportPlan& plan, const InferredSchema& inferred, const Source& from)
    : source(from),
      records(plan.features.size()),
      stats(plan),
      plan_(plan),
      inferred_(inferred),
      given_in_(plan.fields.size(), -1),
      row_dense_(plan.fields.size()) {
  for (const TableSpec& table : inferred.schema.tables) {
    heights_.push_back(table.ids != IdMode::identity ? -1
                       : table.rows > 0              ? table.rows
                                                     : trace_format::kMaxRows);
  }
}

void Converter::add_row(std::span<const std::string_view> cells,
                        std::span<const std::size_t> columns) {
  const std::size_t features = records.features.size();
  for (std::size_t f = 0; f < features; ++f) add_ids(f, cells[columns[f]]);
  for (std::size_t f = features; f < columns.size(); ++f) {
    const std::string_view cell = cells[columns[f]];
    if (plan_.fields[f].role == dense) {
      records.dense.push_back(measure(f, cell));
    } else {
      add_text(f, cell);
    }
  }
  close_row();
}

void Converter::reserve(std::int64_t rows) {
  for (JaggedBatch& feature : records.features) {
    feature.indices.reserve(rows);
    feature.offsets.reserve(rows + 1);
  }
  records.dense.reserve(rows * inferred_.schema.dense_features);
}

void Converter::add_columns(std::vector<TypedColumn> columns, std::int64_t first_row) {
  line_word_ = ": sample ";
  const std::size_t rows = columns.front().starts.size() - 1;
  reserve(static_cast<std::int64_t>(rows));
  for (std::size_t row = 0; row < rows; ++row, end_row()) {
    line = first_row + records.rows;
    for (std::size_t f = 0; f < columns.size(); ++f) {
      const auto& [starts, values, exact_below, weights] = columns[f];
      for (std::int64_t i = starts[row]; i < starts[row + 1]; ++i) {
        values.index() == 0   ? add(f, get<0>(values)[i])
        : values.index() == 1 ? add(f, get<1>(values)[i], exact_below)
                              : add(f, get<2>(values)[i]);
      }
    }
  }
  for (std::size_t f = 0; f < records.features.size(); ++f)
    records.features[f].per_sample_weights = std::move(columns[f].weights);
}

bool Converter::takes_more(std::size_t field) {
  return std::exchange(given_in_[field], records.rows) < records.rows ||
         plan_.fields[field].role <= dense;
}

void Converter::add_text(std::size_t field, std::string_view cell) {
  const KeptColumn::Role role = plan_.fields[field].role;
  if (!takes_more(field)) return;
  if (role == ids) return add_ids(field, cell);
  if (role <= label) return add_measure(field, measure(field, cell));
  if (role != bag_key) {
    const auto [time, how] = cells::as_timestamp(
        cell, role == timestamp ? inferred_.timestamps_day_first : inferred_.sort_keys_day_first);
    return add_timestamp(field, time, how, cell);
  }
  if (cells::is_scientific(cell) && !cells::exact_scientific(cell))
    throw Error(place(field),
                in_quotes(cell) + " is in scientific notation, so the key may have lost digits",
                "export the column as integers or as text");
  if (cell.empty()) stats.empty_bag_keys.add(cell, [&] { return place(field); });
  // 17850 and 17850.0 are one key.
  records.bag_keys.push_back(cells::as_decimal(cell) ? IdSpelling().read(cell)->value
                                                     : hash_id(cell));
}

void Converter::add(std::size_t field, std::string_view string) {
  const KeptColumn::Role role = plan_.fields[field].role;
  if (string.empty() || (role != ids && role != bag_key)) return add_text(field, string);
  if (!takes_more(field)) return;
  if (role == ids) {
    add_unusual_ids(field, string, /*is_string=*/true);
  } else {
    records.bag_keys.push_back(hash_id(string));
  }
}

void Converter::add(std::size_t field, std::int64_t integer) {
  if (field >= records.features.size()) {
    const KeptColumn::Role role = plan_.fields[field].role;
    if (!takes_more(field)) return;
    if (role <= label) return add_measure(field, static_cast<float>(integer));
    if (role == bag_key) return records.bag_keys.push_back(integer);
    return add_timestamp(field, {integer}, cells::number, fmt::format_int(integer).c_str());
  }
  const int table = plan_.features[field].table;
  IdStats& seen = stats.tables[table];
  seen.widths |= 1;
  if (inferred_.spellings[table].kind != Kind::decimal)
    return add_ids(field, std::to_string(integer));
  const bool pruned = integer == kPruned && plan_.layout().prunes;
  ++seen.items;
  seen.negative |= integer < 0 && !pruned;
  seen.largest = std::max<std::uint64_t>(seen.largest, std::max<RawId>(integer, 0));
  records.features[field].indices.push_back(integer);
  const IdMode mode = inferred_.schema.tables[table].ids;
  if (pruned && !prunes(mode) && !stats.fault)
    stats.fault.emplace(place(field),
                        "holds -1, a pruned id, which only an identity or checked table keeps",
                        "pass `ids=identity`");
  if (!pruned && mode == IdMode::identity && static_cast<std::uint64_t>(integer) >= heights_[table])
    refuse_as_row(field, std::to_string(integer), {integer, false});
}

void Converter::add(std::size_t field, double real, double exact_below) {
  const KeptColumn::Role role = plan_.fields[field].role;
  // pandas turns a column of ids into floats if one of them is missing.
  if (std::isnan(real) && !plan_.layout().weighted) return add_text(field, "");
  if (role == ids || role == bag_key) {
    if (real == std::floor(real) && std::abs(real) < exact_below)
      return add(field, static_cast<std::int64_t>(real));
    throw Error(place(field),
                fmt::format("has {}, which is a fraction or may have lost digits", real),
                "save the column as integers or strings");
  }
  if (role > label || std::abs(real) > std::numeric_limits<float>::max())
    return add_text(field, fmt::to_string(real));
  if (takes_more(field)) add_measure(field, static_cast<float>(real));
}

void Converter::add_measure(std::size_t field, float value) {
  (plan_.fields[field].role == label ? records.labels : row_dense_[field]).push_back(value);
}

void Converter::add_timestamp(std::size_t field, cells::Timestamp time, cells::TimeSpelling how,
                              std::string_view cell) {
  const bool is_time = plan_.fields[field].role == timestamp;
  if (is_time && how == cells::other)
    throw Error(place(field), in_quotes(cell) + " is neither a number nor a date",
                "write dates as in 2010-12-31 08:26:00, or pass `timestamp=none`");
  if (cell.empty())
    throw Error(place(field), "is empty, so the row has no place in the order",
                "mend or remove the row");
  TimeStats& column = is_time ? stats.timestamps : stats.sort_keys;
  const auto where = [&] { return place(field); };
  column[how].add(cell, where);
  if (how > cells::date && how != cells::other) column[cells::date].add(cell, where);
  if (is_time) return records.timestamps.push_back(time.whole);
  if (inferred_.sorts_text) {
    records.sort_texts.emplace_back(cell);
  } else {
    records.sort_times.push_back(time);
  }
}

[[gnu::always_inline]] inline void Converter::add_ids(std::size_t feature, std::string_view cell) {
  if (cell.empty()) return;
  const int table = plan_.features[feature].table;
  const Kind kind = inferred_.spellings[table].kind;
  const ShortDigits digits(cell);
  const std::uint64_t id = kind == Kind::hex ? digits.hex : digits.decimal;
  IdStats& seen = stats.tables[table];
  const bool usual =
      digits.is_decimal() || (digits.is_hex() && kind == Kind::hex && seen.not_decimal);
  if (!usual || kind == Kind::text || id >= heights_[table]) return add_unusual_ids(feature, cell);

  ++seen.items;
  seen.items_of_eight += cell.size() == 8 ? 1 : 0;
  seen.not_decimal.count += digits.is_decimal() ? 0 : 1;
  seen.largest = std::max(seen.largest, digits.is_decimal() ? digits.decimal : 0);
  records.features[feature].indices.push_back(static_cast<RawId>(id));
}

void Converter::add_unusual_ids(std::size_t feature, std::string_view cell, bool is_string) {
  using Lists = IdSpelling::Lists;
  const int table = plan_.features[feature].table;
  const std::optional<char> separator = plan_.list_separators[feature];
  bool is_list = separator.value_or(0) != 0;
  if (is_list) cells::split_list(cell, *separator, items_);
  if (!separator) {
    const cells::List list =
        stats.tables[table].see_cell(cell, items_, [&] { return place(feature); });
    const Lists lists = inferred_.spellings[table].lists;
    is_list = lists == Lists::any ? list != cells::List::none
                                  : lists == Lists::barred && list == cells::List::barred;
  }
  if (!is_list) return add_item(feature, cell, is_string);
  for (const std::string_view item : items_) add_item(feature, item, is_string);
}

void Converter::add_item(std::size_t feature, std::string_view item, bool is_string) {
  if (const auto digits = is_string ? std::nullopt : cells::exact_scientific(item))
    return add_item(feature, *digits, false);
  const int table = plan_.features[feature].table;
  if (is_string) stats.tables[table].see_string(item);
  stats.tables[table].see_item(item, [&] { return place(feature); });
  const auto id = inferred_.spellings[table].read(item);
  if (!id) return;
  records.features[feature].indices.push_back(id->value);
  if (inferred_.schema.tables[table].ids != IdMode::identity) return;
  if (id->hashed || static_cast<std::uint64_t>(id->value) >= heights_[table])
    refuse_as_row(feature, item, *id);
}

void Converter::refuse_as_row(std::size_t feature, std::string_view text, IdSpelling::Id id) {
  const int table = plan_.features[feature].table;
  if (stats.fault) return;
  if (inferred_.spellings[table].kind == Kind::text) {
    stats.fault.emplace(
        place(feature), "holds text, which cannot be a row number",
        "pass `ids=dense` to number the ids, or `ids=modulo` with `rows` to hash them");
  } else if (id.hashed || !in_range(id.value, trace_format::kMaxRows)) {
    stats.fault.emplace(
        place(feature), fmt::format("has id {}, but rows run from 0 to 2^62 - 1", in_quotes(text)),
        "pass `ids=dense` to number the ids, or `ids=modulo` with `rows` to fold them");
  } else {
    stats.fault.emplace(place(feature),
                        fmt::format("has id {}, but the table has {} rows", text, heights_[table]),
                        "pass `ids=modulo` to fold ids into the table, or raise `rows`");
  }
}

float Converter::measure(std::size_t field, std::string_view cell) const {
  if (cell.empty()) return std::numeric_limits<float>::quiet_NaN();
  if (const ShortDigits digits(cell); digits.is_decimal())
    return static_cast<float>(static_cast<std::int64_t>(digits.decimal));
  if (const auto value = cells::as_measure(cell, decimal_comma)) return *value;
  throw Error(place(field), in_quotes(cell) + " is not a number that fp32 can hold",
              plan_.fields[field].role == label ? "pass `label` with another column, or none"
                                                : "pass `dense` with other columns, or none");
}

void Converter::end_row() {
  for (std::size_t f = records.features.size(); f < given_in_.size(); ++f) {
    if (given_in_[f] < records.rows) add_text(f, "");
    records.dense.insert(records.dense.end(), row_dense_[f].begin(), row_dense_[f].end());
    row_dense_[f].clear();
  }
  close_row();
}

void Converter::close_row() {
  for (JaggedBatch& feature : records.features)
    feature.offsets.push_back(std::ssize(feature.indices));
  stats.rows = ++records.rows;
  const auto count = static_cast<int>(records.dense.size() - dense_before_);
  dense_before_ = records.dense.size();
  if (!stats.dense_features) stats.dense_features = count;
  if (count == inferred_.schema.dense_features || stats.fault) return;
  stats.fault.emplace(place(),
                      fmt::format("has {}, but the first row has {}",
                                  pluralize(count, "dense value"), inferred_.schema.dense_features),
                      "give every row the same number, or pass `dense=none`");
}

std::string Converter::place() const {
  return fmt::format("{}{}{}", source.name, line_word_, line);
}

std::string Converter::place(std::size_t field) const {
  return place() + ": column " + in_quotes(plan_.fields[field].column);
}

}  // namespace embsim
