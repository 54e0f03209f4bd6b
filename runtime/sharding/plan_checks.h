#pragma once

#include <cstdint>
#include <string>

#include "core/base/value.h"
#include "runtime/sharding/sharding_plan.h"

// What the readers of embsim's plans and of TorchRec's both demand of a table's entry.

namespace embsim {

inline constexpr Bounds kLoadFactors{0, 1e300, /*excludes_least=*/true};

/// The plan's table of that name. If there is none, the error is at `place`.
ShardedTable& table_named(const std::string& name, const Value& place, ShardingPlan& plan);

/// Throws unless the table has the height and the width that its `entry` was planned for.
void require_shape(const Value& entry, const TableSpec& table, std::uint64_t rows,
                   std::uint64_t dim);

/// Reads a table's ranks, which must suit its sharding and the plan's hosts.
void read_ranks(const Value& setting, const ShardingPlan& plan, ShardedTable& table);

}  // namespace embsim
