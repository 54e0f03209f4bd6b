#pragma once

#include <vector>

#include "embsim/trace.h"
#include "traces/import/source.h"
#include "traces/import/tables_file.h"

namespace embsim {

/// Which files and columns an import reads, and into which tables.
struct ImportPlan {
  bool has(Field::Role role) const;
  /// How the first file is read, and which columns are kept.
  std::string description() const;

  std::vector<Source> sources;
  std::vector<TableSettings> tables;
  std::vector<FeatureSpec> features;  ///< Each is named after its column.
  std::vector<Field> fields;          ///< The features' come first.
  std::vector<std::string> notes;
  bool criteo = false;
  bool hashes = false;  ///< Its numbers are no row numbers, whatever their size.
  bool prunes = false;
};

/// Checks the options, and joins them with the tables file and with what the files hold.
ImportPlan plan_import(const ImportOptions& options);

}  // namespace embsim
