#pragma once

#include <string>

#include "runtime/sharding_plan.h"

namespace embsim {

/// The plan as Python: `fused_params` for TorchRec's sharder, and `constraints` for its planner.
std::string torchrec_snippet(const ShardingPlan& plan);

}  // namespace embsim
