#pragma once

#include <cstdint>
#include <optional>

#include "embsim/optimizer.h"
#include "sim/miss_curves.h"

namespace embsim {

struct Budget {
  double bytes;  ///< Of each rank's HBM.
  OptimizerType optimizer;
};

/// Throws unless the plan fits with all its tables on the host.
void require_room_for_state(ShardingPlan plan, const Budget& budget);

/// Gives each table the placement and load factor with which, in a TBE of its own, the host link
/// is expected to carry least.
ShardingPlan choose_placements(ShardingPlan plan, const MissCurves& curves, std::int64_t batches,
                               const Budget& budget);

/// The plan with all tables cached at the largest load factor that fits, if any does.
std::optional<ShardingPlan> choose_single_load_factor(ShardingPlan plan, const Budget& budget);

}  // namespace embsim
