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
  /// The files are read in this order as if they were one. "-" is standard input.
  std::vector<std::filesystem::path> files{};
  /// The columns that hold ids. By default, those that `tables_file` names, or else the format's.
  std::vector<std::string> columns{};
  /// Consecutive rows with the same value in this column form one sample.
  std::string bag_by{};
  /// The rows are first sorted stably by this column, which holds them all in memory.
  std::string sort_by{};
  std::int64_t batch_size = 2048;

  /// The columns to keep beside the ids. An empty name or list keeps none.
  std::optional<std::string> label{};
  std::optional<std::string> timestamp{};
  std::optional<std::vector<std::string>> dense{};

  std::string format{};
  /// What separates fields: one character or "::". A space stands for any run of blanks, and empty
  /// text makes each row one field.
  std::optional<std::string> delimiter{};
  std::optional<bool> header{};
  /// What separates the ids in one cell. With '\0', no cell is split.
  std::optional<char> list_separator{};
  /// Whether a date such as 1/2/2010 has its day first.
  std::optional<bool> day_first{};
  /// How many features an array of offsets spans.
  std::optional<int> features{};

  /// `ids`, `rows` and `dim` apply to every table, unless `tables_file` says otherwise.
  std::optional<IdMode> ids{};
  std::optional<std::int64_t> rows{};
  int dim = 128;
  /// TOML with a `[[table]]` for each table that has settings of its own.
  std::filesystem::path tables_file{};

  int threads = 0;  ///< 0 means a thread for each core. Any number gives the same trace.
  /// Called now and then with the share of the work that is done.
  std::function<void(double)> progress{};
  /// Replace the output even if embsim did not write it as a trace.
  bool overwrite = false;

  /// Whether a field may be quoted. By default a quote is refused if it swallows whole rows.
  std::optional<bool> quotes{};
  /// The encoding of text without a byte order mark, by any name that ICU knows. UTF-8 by default.
  std::string encoding{};
  /// Opens Parquet, PyTorch's files and objects in memory. embsim's Python package sets this.
  std::function<std::vector<Source>(const Request&)> open_foreign{};
};
Fields fields_of(ImportOptions& options);

struct ImportResult {
  std::string format{};    ///< The files' format, by a name that `ImportOptions::format` takes.
  std::string detected{};  ///< How the first file was read, and which columns were kept.
  /// What the user may not expect, such as a column of numbers that had to be read as text.
  std::vector<std::string> notes{};
};

ImportResult import_trace(const ImportOptions& options, const std::filesystem::path& output);

}  // namespace embsim
