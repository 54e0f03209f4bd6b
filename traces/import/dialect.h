#pragma once

#include <string>
#include <vector>

#include "embsim/trace_import.h"
#include "traces/import/byte_source.h"

namespace embsim {

/// How a file of delimited text is laid out.
struct Dialect {
  std::string delimiter;
  std::vector<std::string> header{};  ///< Empty if there is none.
  std::size_t width = 0;
  std::size_t first_byte = 0;  ///< Of the data.
  std::int64_t first_line = 1;
  std::vector<std::vector<std::string>> first_rows{};
  std::vector<std::string> notes{};

  /// Some cells of one column.
  std::vector<std::string> sample(std::size_t column) const;
  std::string description() const;
};

/// From the file's first rows, as far as the options leave it open. The header is a row that has
/// some of the `wanted` names, or else one that is unlike the rows below it.
Dialect detect_dialect(const Input& input, const ImportOptions& options,
                       const std::vector<std::string>& wanted);

}  // namespace embsim
