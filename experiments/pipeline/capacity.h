#pragma once

#include "embsim/pipeline.h"
#include "runtime/sharding/sharding_plan.h"
#include "sim/costs/hardware.h"

namespace embsim {

/// The memory of the machines that a job runs on. A size that is not known is infinite.
struct Capacity {
  /// The options' sizes, or else the hardware's.
  Capacity(const PipelineOptions& options, const Hardware& hardware, int ranks_per_host);

  double hbm_bytes;   ///< Of each rank.
  double dram_bytes;  ///< Of each host.
};

/// Throws unless the plan's tables, caches and optimizer state fit, at the options' load factor if
/// they have one. It only warns if the user has chosen neither placements nor machines, or if those
/// leave too little room for the rest of the model.
void require_fit(ShardingPlan plan, const PipelineOptions& options, const Hardware& hardware,
                 std::vector<std::string>& warnings);

}  // namespace embsim
