#pragma once

#include <cstdint>
#include <optional>

#include "embsim/optimizer.h"
#include "sim/sizing/miss_curves.h"

namespace embsim {

struct Budget {
  double bytes;  ///< The HBM that each rank may use.
  OptimizerType optimizer;
};

/// The HBM that the fullest rank needs with all tables on the host.
double least_hbm_bytes(ShardingPlan plan, OptimizerType optimizer);

struct Placed {
  ShardingPlan plan;
  double expected_bytes;  ///< The traffic over the host link in the whole trace.
};

/// Gives each table the placement and load factor with which, in a TBE of its own, the host link
/// is expected to carry least. The plan's `least_hbm_bytes` must fit.
Placed choose_placements(ShardingPlan plan, const MissCurves& curves, std::int64_t batches,
                         const Budget& budget);

/// The plan with all tables cached at the largest load factor that fits, if any does.
std::optional<ShardingPlan> choose_single_load_factor(ShardingPlan plan, const Budget& budget);

}  // namespace embsim
