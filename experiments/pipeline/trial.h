#pragma once

#include "embsim/pipeline.h"
#include "runtime/pipeline/schedule.h"
#include "runtime/sharding/sharding_plan.h"

namespace embsim {

/// Trains on the trace's first batches, on one rank, with copies in memory standing in for a dense
/// model of the result's times. It times each stage alone, simulates the schedule with those times,
/// and then runs it.
void try_schedule(TraceReader& trace, const PipelineOptions& options, const ShardingPlan& plan,
                  const Schedule& schedule, const PipelineResult& setting, ScheduleResult& result);

}  // namespace embsim
