#pragma once

#include "sim/costs/hardware.h"
#include "sim/costs/row_counts.h"
#include "sim/costs/store_costs.h"
#include "sim/planner/memory_model.h"

// What FBGEMM's kernels take for one batch. A TBE's work is the sum of its shards' and its own.

namespace embsim {

/// Kernels that run one after another.
struct Work {
  Work operator+(const Work& more) const {
    return {kernels + more.kernels, gpu_us + more.gpu_us, to_gpu_bytes + more.to_gpu_bytes,
            to_host_bytes + more.to_host_bytes};
  }
  Work operator*(double factor) const {
    return {kernels * factor, gpu_us * factor, to_gpu_bytes * factor, to_host_bytes * factor};
  }

  double kernels = 0;
  double gpu_us = 0;  ///< The GPU's time beyond the shortest time of each kernel.
  double to_gpu_bytes = 0;
  double to_host_bytes = 0;
};

/// The three passes of a table-batched embedding, and the work around them.
struct TbeWork {
  TbeWork operator+(const TbeWork& more) const {
    return {cache_fill + more.cache_fill, lookup + more.lookup, update + more.update,
            remap + more.remap, store + more.store};
  }
  TbeWork operator*(double factor) const {
    return {cache_fill * factor, lookup * factor, update * factor, remap * factor, store * factor};
  }

  Work cache_fill{}, lookup{}, update{};
  Work remap{};  ///< Managed collision's way from raw ids to rows, which comes before `lookup`.
  StoreWork store{};
};

/// What a cache did with one shard's rows in one batch.
struct CacheTraffic {
  double fetched = 0;
  double written_back = 0;
  double uncached_rows = 0;     ///< The distinct rows that found no line.
  double uncached_lookups = 0;  ///< All lookups of those rows.
  // Under `dram_ssd`, DRAM's misses and the rows that it handed down.
  double ssd_reads = 0;
  double ssd_writes = 0;
};

/// What follows for a shard of a `kv` table from the rows that it keeps in a long run.
struct Retention {
  double new_rows = 0;  ///< The distinct ids of a batch that have no row yet, and so need no read.
  bool fits_cache = false;  ///< Whether the cache has room for all rows of its TBE.
  bool fits_dram = false;   ///< Whether the DRAM above an SSD has.
};

/// What one batch asks of one shard.
struct ShardLoad {
  ShardLoad(const ShardingPlan& plan, const Shard& shard, OptimizerType optimizer);

  /// The rows that go through a key-value table's tiers. Any other table has none.
  StoreTraffic store_traffic() const;

  std::int64_t rows;
  int dim;
  int widest_dim;  ///< The width of the TBE's widest shard, which sets the lanes that each row
                   ///< gets.
  RowBytes row;
  Placement placement;
  bool is_pooled;
  /// A replica's backward writes a gradient as large as the table, and runs no optimizer.
  bool is_replica;
  Module module;
  Store store;  ///< What lies below a key-value table's cache. It is `resident` for other tables.

  bool is_weighted = false;
  double bags = 0;
  RowCounts counts{};
  CacheTraffic cache{};
  Retention retention{};
};

/// What decides the kernels of a TBE.
struct TbeKind {
  bool has_cache = false;
  bool is_pooled = true;
  bool is_weighted = false;
  double rows = 0;  ///< The rows of all the TBE's shards.
  bool has_store = false;
};

TbeWork work_of(const Hardware& hardware, const ShardLoad& shard);
/// The work that a TBE has however few its lookups are.
TbeWork work_of(const Hardware& hardware, const TbeKind& tbe);

}  // namespace embsim
