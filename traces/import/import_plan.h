#pragma once

#include <vector>

#include "embsim/trace.h"
#include "traces/import/source.h"

namespace embsim {

/// What the user has said about a table, before its ids have been seen.
struct TableSettings {
  TableSpec spec;               ///< Its `rows` is 0 unless given, and its `ids` is not yet decided.
  std::optional<IdMode> ids{};  ///< If given.
  std::vector<std::string> columns{};
};

/// Reads the `[[table]]` entries of a TOML file. What an entry leaves out comes from `defaults`.
std::vector<TableSettings> read_tables_file(const std::filesystem::path& path,
                                            const TableSettings& defaults);

/// Which files and columns an import reads, and into which tables.
struct ImportPlan {
  bool has(KeptColumn::Role role) const;
  const Layout& layout() const { return sources.front().layout; }
  /// How the first file is read, and which columns are kept and left out.
  std::string description() const;

  std::vector<Source> sources;
  std::vector<TableSettings> tables;
  std::vector<FeatureSpec> features;  ///< Each is named after its column.
  std::vector<KeptColumn> fields;     ///< The features' come first.
  /// By feature: between the ids in a cell, if that is known.
  std::vector<std::optional<char>> list_separators;
};

/// Checks the options, and joins them with the tables file and with what the files hold.
ImportPlan plan_import(const ImportOptions& options);

}  // namespace embsim
