#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "embsim/fields.h"
#include "embsim/table.h"

namespace embsim {

struct Request;
struct Source;

/// docs/how-to/importing.md describes the formats, and what is detected if an option is left out.
struct ImportOptions {
  /// Read in this order as if they were one file. "-" is standard input.
  std::vector<std::filesystem::path> files{};
  /// The columns that hold ids. By default, those that `tables_file` names, or else the format's.
  std::vector<std::string> columns{};
  /// Consecutive rows with the same value in this column form one sample.
  std::string bag_by{};
  /// Orders the rows by this column first, stably, which holds them all in memory.
  std::string sort_by{};
  std::int64_t batch_size = 2048;

  /// The columns to keep beside the ids. Empty keeps none.
  std::optional<std::string> label{};
  std::optional<std::string> timestamp{};
  std::optional<std::vector<std::string>> dense{};

  std::string format{};
  /// One character or "::". A space stands for any run of blanks; empty makes a row one field.
  std::optional<std::string> delimiter{};
  std::optional<bool> header{};
  /// Between the ids in one cell. With '\0', no cell is split.
  std::optional<char> list_separator{};
  /// How to read a date such as 1/2/2010.
  std::optional<bool> day_first{};
  /// How many features an array of offsets spans.
  std::optional<int> features{};

  /// These three apply to every table, unless `tables_file` says otherwise.
  std::optional<IdMode> ids{};
  std::optional<std::int64_t> rows{};
  int dim = 128;
  /// TOML with a `[[table]]` for each table that has settings of its own.
  std::filesystem::path tables_file{};

  int threads = 0;  ///< 0 means one a core. The trace does not depend on it.
  /// Called now and then with the share of the work that is done.
  std::function<void(double)> progress{};
  /// Replace the output even if embsim did not write it as a trace.
  bool overwrite = false;

  /// Whether a field may be quoted. By default it may, unless that would swallow whole rows.
  std::optional<bool> quotes{};
  /// Of text without a byte order mark, by any name that ICU knows. UTF-8 by default.
  std::string encoding{};
  /// For embsim's Python package, which reads Parquet, PyTorch's files and what is in its memory.
  std::function<std::vector<Source>(const Request&)> open_foreign{};
};
Fields fields_of(ImportOptions& options);

struct ImportResult {
  std::string format{};    ///< As `ImportOptions::format` names it.
  std::string detected{};  ///< How the first file was read, and which columns were kept.
  /// What the user may not expect, such as a column of numbers that had to be read as text.
  std::vector<std::string> notes{};
};

ImportResult import_trace(const ImportOptions& options, const std::filesystem::path& output);

}  // namespace embsim
