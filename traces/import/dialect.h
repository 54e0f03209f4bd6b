#pragma once

#include <string>
#include <vector>

#include "traces/import/row_splitter.h"

namespace embsim {

/// The first rows of a file as one delimiter would split them, and what they look like then.
struct TrialSplit {
  static constexpr std::size_t kMostTitleRows = 50;

  struct Row {
    /// Whether some cell is a number or a date.
    bool has_value() const;

    std::vector<std::string> cells;
    std::size_t next_byte;
    std::int64_t next_line;
  };

  TrialSplit(const TextBlock& block, const Syntax& syntax, const std::string& name);

  /// Whether the rows from this one on are as wide as it is, but for a stray one.
  bool is_steady_from(std::size_t first) const;
  /// Whether it makes a table of the file, below a title at most.
  bool splits() const;
  std::size_t first_of_table() const { return splits() ? top : 0; }
  /// Above the first value, a row that is unlike those below it.
  std::optional<std::size_t> find_header() const;

  std::string delimiter;
  std::vector<Row> rows;
  std::optional<Error> failure;  ///< Why there are no more rows.
  std::size_t width = 0;         ///< The commonest.
  std::size_t top = 0;           ///< The first row of that width that is no title.

 private:
  void even_out();
  bool is_name(std::size_t row, std::size_t column) const;
  bool is_header(std::size_t row) const;
};

inline bool nearly_all(std::size_t part, std::size_t whole) {
  return whole > 0 && 10 * part >= 9 * whole;
}

/// How a file of delimited text is laid out.
struct Dialect {
  Syntax syntax;
  std::vector<std::string> header{};  ///< Empty if there is none.
  std::size_t width = 0;
  std::size_t first_byte = 0;  ///< Of the data.
  std::int64_t first_line = 1;
  std::vector<std::vector<std::string>> first_rows{};
  std::vector<std::string> notes{};

  /// Some cells of one column.
  std::vector<std::string> sample(std::size_t column) const;
};

/// From the file's first rows, as far as the options leave it open. The header is a row that has
/// some of the `wanted` names, or else one that is unlike the rows below it.
Dialect detect_dialect(const Input& input, const ImportOptions& options,
                       const std::vector<std::string>& wanted);

}  // namespace embsim
