#pragma once

#include "embsim/pipeline.h"
#include "runtime/pipeline/schedule.h"
#include "runtime/sharding/sharding_plan.h"
#include "sim/costs/hardware.h"

// What the job `pipeline` measures on this machine: its hardware, and a real run of a schedule.

namespace embsim {

/// The profile that the options name, with their collectives. `here` times the backend's kernels
/// and copies, which takes a few seconds.
Hardware hardware_of(const PipelineOptions& options);

/// Trains on the trace's first batches, on one rank, with copies in memory standing in for a dense
/// model of the result's times. It times each stage alone, simulates the schedule with those times,
/// and then runs it.
void try_schedule(TraceReader& trace, const PipelineOptions& options, const ShardingPlan& plan,
                  const Schedule& schedule, const PipelineResult& setting, ScheduleResult& result);

}  // namespace embsim
