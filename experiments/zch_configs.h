#pragma once

#include <vector>

#include "embsim/zch.h"
#include "runtime/sharding/sharding_plan.h"
#include "sim/zch/scheme.h"

namespace embsim {

struct RunConfig {
  std::string module;
  std::optional<std::int64_t> budget;
  std::vector<SchemeConfig> tables;
};

ShardingPlan zch_sharding(const std::vector<TableSpec>& tables, ShardingOptions options);

/// By size, and then by module. Refuses options that do not make sense.
std::vector<RunConfig> zch_configs(const ShardingPlan& plan, const ZchOptions& options,
                                   TraceReader& trace);

}  // namespace embsim
