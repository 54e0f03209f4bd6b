#pragma once

#include "embsim/plan.h"
#include "runtime/sharding/sharding_plan.h"

namespace embsim {

/// The plan as Python: `fused_params` for TorchRec's sharder, `constraints` for its planner, and
/// with several ranks `per_param_sharding` for `construct_module_sharding_plan`.
std::string torchrec_snippet(const ShardingPlan& plan, const std::vector<TablePlan>& tables);

}  // namespace embsim
