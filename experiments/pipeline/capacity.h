#pragma once

#include "embsim/pipeline.h"
#include "runtime/sharding/sharding_plan.h"
#include "sim/costs/hardware.h"
#include "sim/planner/memory_model.h"

namespace embsim {

/// The memory of the machines that a job runs on. A size that is not known is infinite.
struct Capacity {
  /// The options' sizes, or else the hardware's.
  Capacity(const PipelineOptions& options, const Hardware& hardware, int ranks_per_host);

  double hbm_bytes;   ///< Of each rank.
  double dram_bytes;  ///< Of each host.
  double ssd_bytes;   ///< Of each host. It is 0 if there is no SSD.
};

/// The plan with the options' load factor, if they have one.
ShardingPlan at_load_factor(ShardingPlan plan, const PipelineOptions& options);

/// Throws unless the plan's tables, caches and optimizer state fit, at the options' load factor if
/// they have one. It only warns if the user has chosen neither placements nor machines, or if those
/// leave too little room for the rest of the model.
void require_fit(const ShardingPlan& given, const PipelineOptions& options,
                 const Hardware& hardware, std::vector<std::string>& warnings);

/// Throws unless the tables that have a fixed size fit on their hosts' SSDs.
void require_ssd_fit(const ShardingPlan& plan, OptimizerType optimizer, const Capacity& capacity);

/// Warns if the tables outgrow DRAM or the SSDs once the `kv` ones hold their estimated rows.
void warn_of_growth(const ShardingPlan& plan, const KeptRows& kept, const PipelineOptions& options,
                    const Hardware& hardware, std::vector<std::string>& warnings);

}  // namespace embsim
