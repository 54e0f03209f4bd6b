#pragma once

#include <vector>

#include "embsim/trace.h"
#include "embsim/trace_import.h"
#include "traces/import/tables_file.h"

namespace embsim {

/// Which columns an import reads, and into which tables. A feature is named after its column.
struct ImportPlan {
  std::vector<TableSettings> tables;
  std::vector<FeatureSpec> features;
};

/// Checks the options, and joins them with the tables file.
ImportPlan plan_import(const ImportOptions& options);

}  // namespace embsim
