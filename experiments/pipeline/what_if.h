#pragma once

#include "embsim/pipeline.h"
#include "runtime/sharding/sharding_plan.h"

namespace embsim {

/// The `PipelineOptions` that change the kind of a job's tables, or their tiers, without a plan
/// file. With none of them, the job is as it runs today.
struct WhatIf {
  static WhatIf of(const PipelineOptions& options);

  /// The name of the first option on caches and stores that is given, or null.
  const char* tier_option() const;
  bool changes_tables() const { return module || tier_option() != nullptr; }
  bool sizes_dram() const { return dram_rows || l2_cache_size; }

  std::optional<Module> module{};
  std::optional<Store> store{};
  std::optional<std::int64_t> cache_rows{};
  std::optional<std::int64_t> dram_rows{};
  std::optional<double> l2_cache_size{};
  std::optional<OptimizerType> optimizer{};  ///< Its state counts in the size of `dram_rows`.
};

/// Throws if the options of a `WhatIf` contradict each other, or the job's other options.
void check_what_if(const PipelineOptions& options);

/// Puts the rows of a `kv` table that has no store yet in DRAM.
void give_default_store(ShardedTable& table);

/// The plan of the tables, with the modules that the sharding's file names, as `what_if` changes
/// it.
ShardingPlan what_if_plan(std::vector<TableSpec> tables, ShardingOptions sharding, bool prefetch,
                          int host_size, const WhatIf& what_if);

}  // namespace embsim
