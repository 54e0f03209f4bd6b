#pragma once

#include <vector>

#include "core/share.h"
#include "embsim/trace.h"
#include "runtime/sharding_plan.h"
#include "sim/stack_distances.h"

namespace embsim {

/// By table: a curve for each of its row-wise shards, or else one, as if each had a cache of its
/// own.
using MissCurves = std::vector<std::vector<MissCurve>>;

/// In one pass, and whatever the tables' placements are.
MissCurves measure_miss_curves(TraceReader& trace, ShardingPlan plan, int threads,
                               const Progress& progress);

}  // namespace embsim
