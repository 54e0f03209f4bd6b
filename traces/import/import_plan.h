#pragma once

#include <vector>

#include "embsim/trace.h"
#include "traces/import/source.h"

namespace embsim {

/// What the user has said about a table, before its ids have been seen.
struct TableSettings {
  TableSpec spec;               ///< `spec.rows` is 0 unless given, and `spec.ids` is undecided.
  std::optional<IdMode> ids{};  ///< How ids become rows, if the user has said so.
};

/// Which files and columns an import reads, and into which tables.
struct ImportPlan {
  /// Checks the options, and joins them with the tables file and with what the files hold.
  explicit ImportPlan(const ImportOptions& given);

  bool has(KeptColumn::Role role) const;
  const Layout& layout() const { return sources.front().layout; }
  /// How the first file is read, and which columns are kept and left out.
  std::string description() const;
  /// What may surprise in how each file is read, and how later files differ from the first.
  std::vector<std::string> notes() const;

  const ImportOptions& options;
  std::vector<Source> sources;
  std::vector<TableSettings> tables;
  std::vector<FeatureSpec> features;  ///< Each feature is named after its column.
  std::vector<KeptColumn> fields;     ///< The columns to read. Those of the features come first.
  /// For each feature, what separates the ids in a cell, if that is known.
  std::vector<std::optional<char>> list_separators;
};

}  // namespace embsim
