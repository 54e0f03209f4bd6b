#pragma once

#include "embsim/pipeline.h"
#include "runtime/sharding/sharding_plan.h"

// The options that change the kind of a job's tables, or their tiers, without a plan file.

namespace embsim {

bool has_what_if(const PipelineOptions& options);

/// Throws if those options contradict each other.
void check_what_if(const PipelineOptions& options);

/// The plan of the tables as the options change them.
ShardingPlan what_if_plan(std::vector<TableSpec> tables, ShardingOptions sharding, bool prefetch,
                          int host_size, const PipelineOptions& options);

}  // namespace embsim
