#pragma once

#include <string>
#include <vector>

#include "traces/import/row_splitter.h"

namespace embsim {

inline bool nearly_all(std::size_t part, std::size_t whole) {
  return whole > 0 && 10 * part >= 9 * whole;
}

/// How a file of delimited text is laid out.
struct Dialect {
  Syntax syntax;
  bool trusts_quotes = false;         ///< The user has said whether fields may be quoted.
  std::vector<std::string> header{};  ///< The columns' names, or empty without a header.
  std::size_t width = 0;
  std::size_t first_byte = 0;  ///< Where the data starts, below any title and header.
  std::int64_t first_line = 1;
  std::vector<std::vector<std::string>> samples{};  ///< Each column's cells in the first rows.
  std::vector<std::string> notes{};
};

/// Guesses from a file's first rows what the options leave open. The header is a row that has some
/// of the `wanted` names, or else one that is unlike the rows below it.
Dialect detect_dialect(const Input& input, const ImportOptions& options,
                       const std::vector<std::string>& wanted);

}  // namespace embsim
