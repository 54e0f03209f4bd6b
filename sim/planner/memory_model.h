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

/// What lies below a table's cache, or `resident` unless it is a cached key-value table. A
/// `dram_ssd` whose DRAM has no limit is `dram`.
Store store_of(const ShardedTable& table);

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

/// The HBM of a TBE's tables, optimizer state, maps of ids and LRU cache. Activations and scratch
/// are left out.
double hbm_bytes(const ShardingPlan& plan, const Tbe& tbe, OptimizerType optimizer);

/// By table, the rows that a table of the module `kv` is expected to hold, which its height does
/// not say. If the list is empty, such tables count as empty.
using KeptRows = std::vector<double>;

/// The rows that a shard of a key-value table holds, in whichever tier.
double rows_held(const ShardingPlan& plan, const Shard& shard, const KeptRows& kept);

/// The size of those rows.
double store_bytes(const ShardingPlan& plan, const Shard& shard, OptimizerType optimizer,
                   const KeptRows& kept);

/// The host memory of a shard's rows and their optimizer state. A table on an SSD counts as none,
/// since the DRAM above the SSD belongs to its TBE.
double dram_bytes(const ShardingPlan& plan, const Shard& shard, OptimizerType optimizer,
                  const KeptRows& kept);

/// What a plan's tables, caches and optimizer state take.
struct MemoryUse {
  std::vector<double> hbm_bytes;   ///< By rank.
  std::vector<double> dram_bytes;  ///< By host.
  std::vector<double> ssd_bytes;   ///< By host.
};
MemoryUse memory_of(const ShardingPlan& plan, OptimizerType optimizer, const KeptRows& kept = {});

/// The HBM that is left for the embeddings on a GPU of that size. As in TorchRec's planner, 15% is
/// kept for activations, CUDA and NCCL, and six times the dense model for it and its optimizer.
double embedding_room(double hbm_bytes, double dense_parameters);

}  // namespace embsim
