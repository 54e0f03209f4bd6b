#pragma once

#include <vector>

#include "embsim/optimizer.h"
#include "runtime/sharding/sharding_plan.h"

// Where FBGEMM keeps what. Totals are doubles, since a table may declare 2^62 rows.

namespace embsim {

/// `lxu_cache_locking_counter`, for each line of a cache that prefetches ahead.
inline constexpr int kBytesPerLock = 4;

/// The size of `dim` columns of one row, as FBGEMM stores them.
int stored_bytes(const TableSpec& table, int dim);

/// The bytes that belong to one row of a shard.
struct RowBytes {
  RowBytes(const ShardingPlan& plan, const Shard& shard, OptimizerType optimizer);

  int weights;
  int row_wise_state = 0;      ///< Row-wise state is always in HBM.
  int element_wise_state = 0;  ///< Element-wise state lies with the table, and is never cached.
};

/// The size of each rank's copy of a data-parallel table, or 0 for any other table.
double replica_bytes(const ShardedTable& table);

/// The HBM of a TBE's tables, optimizer state and LRU cache. Activations and scratch are left out.
double hbm_bytes(const ShardingPlan& plan, const Tbe& tbe, OptimizerType optimizer);

/// The sum of `hbm_bytes` on the rank that needs most.
double most_hbm_bytes(const ShardingPlan& plan, OptimizerType optimizer);

}  // namespace embsim
