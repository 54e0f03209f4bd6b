#pragma once

#include "embsim/pipeline.h"
#include "experiments/pipeline/capacity.h"
#include "sim/costs/step_range.h"

namespace embsim {

/// What a scenario's key-value tables ask of each tier, if its step takes `step_us`.
std::vector<TierUse> tier_uses(const Schedule& schedule, const Scenario& scenario, double step_us,
                               const MemoryUse& memory, const Capacity& capacity);

/// Says which of the costs and sizes of a plan's stores and maps are assumed.
std::vector<std::string> tier_notes(const ShardingPlan& plan, const Hardware& hardware,
                                    const PipelineOptions& options);

}  // namespace embsim
