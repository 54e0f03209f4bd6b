#pragma once

#include <span>

#include "core/ops/id_run.h"
#include "core/portable/launcher.h"

namespace embsim::portable {

/// Finds the table that each position of a batch belongs to.
class TableFinder {
 public:
  static constexpr int kNoTable = -1;  ///< The table of a position that lies in no run.

  /// The runs are in ascending order, and there is at least one.
  TableFinder(WorkspaceStream& stream, std::span<const IdRun> runs)
      : runs_(upload_table(stream, runs)), last_(static_cast<int>(runs.size()) - 1) {}

  EMBSIM_HOST_DEVICE int operator()(std::int64_t position) const {
    const IdRun run =
        runs_[last_started(0, last_, [&](int r) { return runs_[r].first <= position; })];
    return in_range(position - run.first, run.count) ? run.table : kNoTable;
  }

 private:
  const IdRun* runs_;
  int last_;
};

}  // namespace embsim::portable
