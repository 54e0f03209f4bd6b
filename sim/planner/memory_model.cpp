#include "sim/planner/memory_model.h"

#include <algorithm>

#include "core/portable/element_math.h"
#include "embsim/cache.h"
#include "runtime/tables/kv/tiers.h"

namespace embsim {
namespace {

/// `cache_index_table_map`.
constexpr int kBytesPerCachedRow = 4;
/// `lxu_cache_state` and `lxu_state`.
constexpr int kBytesPerLine = 16;

/// What managed collision keeps for each slot. MCH has the id, its row and up to two figures for
/// eviction. A hash map has the id and a time.
int map_bytes_of_row(Module module) {
  return module == Module::mch ? 32 : module == Module::hash ? 12 : 0;
}

}  // namespace

int stored_bytes(const TableSpec& table, int dim) {
  switch (table.quantization) {
    case Quantization::int8:
      return dim + 8;  // With a scale and a bias in fp32, as in training.
    case Quantization::int4:
      return ceil_div(dim, 2) + 4;  // With those in fp16.
    case Quantization::int2:
      return ceil_div(dim, 4) + 4;
    case Quantization::nfp8:
      return dim;
    default:
      return dim * size_of(table.dtype);
  }
}

Store store_of(const ShardedTable& table) {
  if (table.spec.placement != Placement::cached) return Store::resident;
  const Store store = table.key_value_store().value_or(Store::resident);
  return store == Store::dram_ssd && !table.l2_cache_size ? Store::dram : store;
}

RowBytes::RowBytes(const ShardingPlan& plan, const Shard& shard, OptimizerType optimizer)
    : weights(stored_bytes(plan.tables[shard.table].spec, shard.dim)),
      in_store(key_value_row_bytes(weights, plan.tables[shard.table].spec.dtype,
                                   state_widths(optimizer, shard.dim))) {
  const auto [first, second] = state_widths(optimizer, kMaxDim);
  for (const int width : {first, second}) {
    if (width == 1) row_wise_state += 4;
    if (width == kMaxDim) element_wise_state += 4 * shard.dim;
  }
  // A key-value table has no array by row, so its state is offloaded: it travels within the row.
  if (!plan.tables[shard.table].is_key_value()) return;
  weights = in_store;
  row_wise_state = element_wise_state = 0;
}

double replica_bytes(const ShardedTable& table) {
  if (table.sharding != Sharding::data_parallel) return 0;
  return static_cast<double>(table.spec.rows) * stored_bytes(table.spec, table.spec.dim);
}

double hbm_bytes(const ShardingPlan& plan, const Tbe& tbe, OptimizerType optimizer) {
  double bytes = 0;
  double cached_rows = 0;
  int widest = 0;
  for (const Shard& shard : tbe.shards) {
    const RowBytes row(plan, shard, optimizer);
    const bool on_device = plan.tables[shard.table].spec.placement == Placement::device;
    bytes += static_cast<double>(shard.rows) *
             (row.row_wise_state + map_bytes_of_row(plan.tables[shard.table].spec.module) +
              (on_device ? row.weights + row.element_wise_state : 0));
    bytes += replica_bytes(plan.tables[shard.table]);  // A replica has a gradient of its own size.
    if (!plan.is_cached(shard)) continue;
    cached_rows += static_cast<double>(shard.rows);
    widest = std::max(widest, row.weights);
  }
  if (cached_rows == 0) return bytes;
  const auto rows = static_cast<std::int64_t>(std::min(cached_rows, 0x1p62));
  const bool is_key_value = plan.tables[tbe.shards.front().table].is_key_value();
  const std::int64_t lines = cache_sets_for(rows, plan.load_factor_of(tbe), /*ways=*/1);
  const std::int64_t sets = is_key_value ? std::max<std::int64_t>(1, lines / kCacheWays)
                                         : ceil_div<std::int64_t>(lines, kCacheWays);
  const int line = widest + kBytesPerLine + (plan.prefetch_pipeline ? kBytesPerLock : 0);
  return bytes + (is_key_value ? 0 : cached_rows * kBytesPerCachedRow) +
         static_cast<double>(sets) * kCacheWays * line;
}

// Keys are hashed, so the shards of a table hold its rows in proportion to their heights.
double rows_held(const ShardingPlan& plan, const Shard& shard, const KeptRows& kept) {
  const TableSpec& table = plan.tables[shard.table].spec;
  const auto rows = static_cast<double>(shard.rows);
  if (table.module != Module::kv) return rows;
  return kept.empty() ? 0 : rows * (kept[shard.table] / static_cast<double>(table.rows));
}

double store_bytes(const ShardingPlan& plan, const Shard& shard, OptimizerType optimizer,
                   const KeptRows& kept) {
  return rows_held(plan, shard, kept) *
         static_cast<double>(dram_bytes_of_row(RowBytes(plan, shard, optimizer).in_store));
}

double dram_bytes(const ShardingPlan& plan, const Shard& shard, OptimizerType optimizer,
                  const KeptRows& kept) {
  const ShardedTable& table = plan.tables[shard.table];
  if (table.spec.placement == Placement::device || uses_ssd(store_of(table))) return 0;
  if (table.is_key_value()) return store_bytes(plan, shard, optimizer, kept);
  const RowBytes row(plan, shard, optimizer);
  return static_cast<double>(shard.rows) * (row.weights + row.element_wise_state);
}

MemoryUse memory_of(const ShardingPlan& plan, OptimizerType optimizer, const KeptRows& kept) {
  const std::vector<double> by_host(plan.hosts());
  MemoryUse use{std::vector<double>(plan.ranks), by_host, by_host};
  for (const Tbe& tbe : plan.tbes()) {
    const int host = plan.host_of(tbe.rank);
    use.hbm_bytes[tbe.rank] += hbm_bytes(plan, tbe, optimizer);
    for (const Shard& shard : tbe.shards) {
      use.dram_bytes[host] += dram_bytes(plan, shard, optimizer, kept);
      if (uses_ssd(store_of(plan.tables[shard.table])))
        use.ssd_bytes[host] += store_bytes(plan, shard, optimizer, kept);
    }
    const ShardedTable& first = plan.tables[tbe.shards.front().table];
    if (store_of(first) == Store::dram_ssd) use.dram_bytes[host] += *first.l2_cache_size * 0x1p30;
  }
  return use;
}

double embedding_room(double hbm_bytes, double dense_parameters) {
  return 0.85 * hbm_bytes - 6 * size_of(DType::fp32) * dense_parameters;
}

}  // namespace embsim
