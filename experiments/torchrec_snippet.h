#pragma once

#include "embsim/plan.h"
#include "runtime/sharding/sharding_plan.h"

namespace embsim {

/// The plan as Python: `fused_params` and perhaps `qcomm_codecs_registry` for TorchRec's sharders,
/// `constraints` for its planner, and `per_param_sharding` for `construct_module_sharding_plan`.
/// The Python package converts a plan by running this code.
std::string torchrec_snippet(const ShardingPlan& plan, const std::vector<TablePlan>& tables);

}  // namespace embsim
