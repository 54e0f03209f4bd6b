#pragma once

#include <set>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "traces/import/inferred_schema.h"
#include "traces/import/records.h"

namespace embsim {

/// Some rows of a column whose type is known. Each row may have any number of values.
struct TypedColumn {
  std::vector<std::int64_t> starts;  ///< Where each row's values start, and then their number.
  std::variant<std::vector<std::int64_t>, std::vector<double>, std::vector<std::string>> values;
  double exact_below = 0x1p53;  ///< The floats' own type holds every whole number below this.
  std::vector<float> weights{};
};

/// The starts of rows that all have `width` values.
inline std::vector<std::int64_t> even_starts(std::int64_t rows, std::int64_t width) {
  std::vector<std::int64_t> starts(rows + 1);
  for (std::int64_t row = 0; row <= rows; ++row) starts[row] = row * width;
  return starts;
}

/// Turns one block's cells into records by an inferred schema, and gathers their statistics.
class Converter {
 public:
  Converter(const ImportPlan& plan, const InferredSchema& inferred, const Source& from);

  /// Adds a row of delimited text, whose field f is `cells[columns[f]]`.
  void add_row(std::span<const std::string_view> cells, std::span<const std::size_t> columns);
  void reserve(std::int64_t rows);
  /// Adds rows from a column for each field. `first_row` is the first one's number, from 0.
  void add_columns(std::vector<TypedColumn> columns, std::int64_t first_row);

  // Any other row comes a value at a time. Of a label, a time or a key, the first counts.

  /// Adds text that may spell anything, as a cell of CSV does.
  void add_text(std::size_t field, std::string_view cell);
  /// Adds a typed value. No two different strings become one id.
  void add(std::size_t field, std::string_view string);
  void add(std::size_t field, std::int64_t integer);
  void add(std::size_t field, double real, double exact_below = 0x1p53);
  void end_row();
  /// The place of the row in hand, for an error.
  std::string place() const;

  const Source& source;
  Records records;
  ColumnStats stats;
  /// The fields that have had a value, of those that the source's layout lacks.
  std::set<std::size_t> late_fields;
  std::int64_t line = 0;       ///< The line of the row that is being added.
  bool decimal_comma = false;  ///< Lets 4,5 be a label or a dense value.

 private:
  bool takes_more(std::size_t field);
  void add_ids(std::size_t feature, std::string_view cell);
  void add_unusual_ids(std::size_t feature, std::string_view cell, bool is_string = false);
  void add_item(std::size_t feature, std::string_view item, bool is_string);
  void add_measure(std::size_t field, float value);
  void add_timestamp(std::size_t field, cells::Timestamp time, cells::TimeSpelling how,
                     std::string_view cell);
  void refuse_as_row(std::size_t feature, std::string_view text, IdSpelling::Id id);
  float measure(std::size_t field, std::string_view cell) const;
  void close_row();
  std::string place(std::size_t field) const;

  const ImportPlan& plan_;
  const InferredSchema& inferred_;
  const char* line_word_ = ":";
  std::size_t dense_before_ = 0;
  std::vector<std::uint64_t> heights_;  ///< Each table's limit on ids that need no closer look.
  std::vector<std::string_view> items_;
  std::vector<std::int64_t> given_in_;         ///< The last row that had a value for each field.
  std::vector<std::vector<float>> row_dense_;  ///< The current row's dense values, by field.
};

/// A block of typed columns, with the arguments of `Converter::add_columns`.
inline Block typed_block(std::vector<TypedColumn> columns, std::int64_t first_row,
                         double share_read) {
  auto parse = [first_row, read = std::move(columns)](Converter& converter) mutable {
    converter.add_columns(std::move(read), first_row);
  };
  return {std::move(parse), share_read};
}

}  // namespace embsim
