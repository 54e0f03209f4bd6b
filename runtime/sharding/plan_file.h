#pragma once

#include <filesystem>
#include <string>

#include "runtime/sharding/sharding_plan.h"

// A sharding plan as TOML. docs/reference/sharding.md describes the file.

namespace embsim {

/// Sets in `plan` whatever the file names. With `ranks_given`, the file must not have another
/// number of ranks.
void read_plan_file(const std::filesystem::path& path, bool ranks_given, ShardingPlan& plan);

std::string to_plan_file(const ShardingPlan& plan);

}  // namespace embsim
