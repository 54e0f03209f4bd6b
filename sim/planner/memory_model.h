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
  int in_store;                ///< The row with all its state, as a key-value table has it.
};

/// The size of each rank's copy of a data-parallel table, or 0 for any other table.
double replica_bytes(const ShardedTable& table);

/// The HBM of a TBE's tables, optimizer state and LRU cache. Activations and scratch are left out.
double hbm_bytes(const ShardingPlan& plan, const Tbe& tbe, OptimizerType optimizer);

/// The host memory of a shard's rows and their optimizer state. A table on SSD counts as none,
/// and so does a virtual table, which has no fixed size.
double dram_bytes(const ShardingPlan& plan, const Shard& shard, OptimizerType optimizer);

/// What a plan's tables, caches and optimizer state take.
struct MemoryUse {
  std::vector<double> hbm_bytes;   ///< By rank.
  std::vector<double> dram_bytes;  ///< By host.
};
MemoryUse memory_of(const ShardingPlan& plan, OptimizerType optimizer);

/// The HBM that is left for the embeddings on a GPU of that size. As in TorchRec's planner, 15% is
/// kept for activations, CUDA and NCCL, and six times the dense model for it and its optimizer.
double embedding_room(double hbm_bytes, double dense_parameters);

}  // namespace embsim
