#pragma once

#include <string_view>

#include "core/base/value.h"
#include "runtime/sharding/sharding_plan.h"

// TorchRec's own plans as JSON, and its names and rules for the parts of a plan.

namespace embsim {

/// The hint for a plan that is made for another number of ranks.
inline constexpr const char* kOtherRanks =
    "that number comes from `ranks`, or from the ranks that were launched, as by mpirun -n; use as "
    "many as the plan has";

/// Sets the ranks and the tables of `plan` from a TorchRec plan, which must name every table.
/// `root` holds each table's `ParameterSharding` under its name, within any objects for modules.
/// `host_size` holds unless the options or the shards say otherwise.
void read_torchrec_plan(const Value& root, const ShardingOptions& options, int host_size,
                        ShardingPlan& plan);

/// Sets a table's placement and store from the name of an `EmbeddingComputeKernel`.
void read_compute_kernel(const Value& name, ShardedTable& table);
std::string_view compute_kernel_of(const ShardedTable& table);

/// Sizes the caches of key-value tables in whole MiB, and no longer by load factors, which TorchRec
/// ignores for such tables. No cache grows, unless it had less than one MiB.
void size_key_value_caches(ShardingPlan& plan);

/// What keeps TorchRec from giving a table a store, whether or not it has one. It is worded to
/// follow the table's name, and is empty if nothing does.
std::string_view key_value_objection(const ShardedTable& table);

/// What keeps TorchRec from training a table as planned, worded to follow the table's name. It is
/// empty if nothing does.
std::string_view torchrec_objection(const ShardingPlan& plan, const ShardedTable& table);

}  // namespace embsim
