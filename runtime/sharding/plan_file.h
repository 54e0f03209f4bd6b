#pragma once

#include <string>
#include <vector>

#include "runtime/sharding/sharding_plan.h"

// A sharding plan as TOML. docs/reference/sharding.md describes the file.

namespace embsim {

/// Sets in `plan` whatever the options' plan names. That is a plan file, or as JSON a result of the
/// job `plan` or a plan of TorchRec's. Its ranks and hosts must agree with those that the options
/// give. If neither gives the ranks of a host, `host_size` does.
void read_plan(const ShardingOptions& options, int host_size, ShardingPlan& plan);

/// Takes one type for both directions, or forward's and backward's.
CommDtypes comm_dtypes_of(const std::vector<CommDtype>& types, const std::string& place);

std::string to_plan_file(const ShardingPlan& plan);

}  // namespace embsim
