#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "embsim/trace.h"

namespace embsim {

struct TableStats {
  TableSpec table;
  std::int64_t bags = 0;
  std::int64_t lookups = 0;       ///< Pruned ids excluded.
  std::int64_t distinct_ids = 0;  ///< Raw ids, before any folding; pruned ids excluded.
};

struct TraceStats {
  std::int64_t samples = 0;
  std::int64_t batches = 0;
  std::vector<TableStats> tables{};
};

/// Reads the whole trace. `progress` is called now and then with the share that is done.
TraceStats trace_stats(TraceReader& trace, const std::function<void(double)>& progress = {});

}  // namespace embsim
