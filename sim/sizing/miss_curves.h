#pragma once

#include <vector>

#include "core/base/ratio.h"
#include "embsim/trace.h"
#include "runtime/sharding/sharding_plan.h"
#include "sim/sizing/stack_distances.h"

namespace embsim {

struct MissCurves {
  /// A curve for each of a table's row-wise shards, or else one, as if each had a cache of its own.
  std::vector<std::vector<MissCurve>> by_table;
  /// For each table, the mean number of ids that each of its features has in a sample.
  std::vector<std::vector<double>> pooling_factors;
};

/// Measures all tables' curves in one pass over the trace, whatever their placements are.
MissCurves measure_miss_curves(TraceReader& trace, ShardingPlan plan, int threads,
                               const Progress& progress);

}  // namespace embsim
