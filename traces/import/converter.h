#pragma once

#include <span>
#include <string>
#include <string_view>

#include "traces/import/reading.h"
#include "traces/import/records.h"

namespace embsim {

/// Turns one block's cells into records by a reading, and surveys them on the way.
class Converter {
 public:
  Converter(const ImportPlan& plan, const ImportOptions& options, const Reading& reading,
            std::string name);

  // For text.

  /// A row whose field f is `cells[columns[f]]`.
  void add_row(std::int64_t line, std::span<const std::string_view> cells,
               std::span<const std::size_t> columns);
  /// A row with any number of cells for each field. Of a label, a time or a key, the first counts.
  void add_row(std::int64_t line, std::span<const std::vector<std::string>> cells);
  void reserve(std::int64_t rows);
  /// Lets 4,5 be a label or a dense value.
  void allow_decimal_comma() { decimal_comma_ = true; }

  /// For arrays, whose first row has this number from 0.
  void adopt(Records rows, std::int64_t first_row);

  Records records;
  Survey survey;

 private:
  void add_cell(std::size_t field, std::string_view cell);
  void add_ids(std::size_t feature, std::string_view cell);
  void add_unusual_ids(std::size_t feature, std::string_view cell);
  void add_item(std::size_t feature, std::string_view item);
  void note_bad_row_number(std::size_t feature, std::string_view id, bool beyond_any_table);
  float measure(std::size_t field, std::string_view cell) const;
  std::optional<Moment> moment(std::size_t field, std::string_view cell, bool day_first,
                               MomentSurvey& column);
  void end_row();
  void require_dense_features(std::int64_t count);
  std::string place(std::size_t field) const;

  const ImportPlan& plan_;
  const ImportOptions& options_;
  const Reading& reading_;
  std::string name_;
  std::int64_t line_ = 0;
  bool counts_rows_ = false;
  bool decimal_comma_ = false;
  std::size_t dense_before_ = 0;
  std::vector<std::uint64_t> heights_;  ///< By table: above every id that may stand as it is.
  std::vector<std::string_view> items_;
};

}  // namespace embsim
