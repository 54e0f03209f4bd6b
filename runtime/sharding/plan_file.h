#pragma once

#include <span>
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

/// The plan as TOML. Given the `traced` tables, it names each module that differs from theirs.
std::string to_plan_file(const ShardingPlan& plan, std::span<const TableSpec> traced = {});

/// Gives the tables the modules that the options' plan names. `read_plan` leaves those alone, since
/// a plan cannot change the kind of a table that is trained.
void read_modules(const ShardingOptions& options, std::vector<TableSpec>& tables);

}  // namespace embsim
