#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "embsim/table.h"

namespace embsim {

struct ImportOptions {
  /// Delimited text with a header, plain or gzip, read in this order as if it were one file.
  std::vector<std::filesystem::path> files{};
  /// The columns that hold ids. By default, those that `tables_file` names.
  std::vector<std::string> columns{};
  /// Consecutive rows with the same value in this column form one sample.
  std::string bag_by{};
  std::int64_t batch_size = 2048;
  /// By default, whichever of comma, tab, semicolon and bar the header uses.
  std::optional<char> delimiter{};

  /// These three apply to every table, unless `tables_file` says otherwise.
  std::optional<IdMode> ids{};
  std::optional<std::int64_t> rows{};
  int dim = 128;
  /// TOML with a `[[table]]` for each table that has settings of its own.
  std::filesystem::path tables_file{};

  /// Called now and then with the share of the work that is done.
  std::function<void(double)> progress{};
};

struct ImportResult {
  /// What the user may not expect, such as a column of numbers that had to be read as text.
  std::vector<std::string> notes;
};

ImportResult import_trace(const ImportOptions& options, const std::filesystem::path& output);

}  // namespace embsim
