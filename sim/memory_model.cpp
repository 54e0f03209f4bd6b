#include "sim/memory_model.h"

#include <algorithm>

#include "embsim/cache.h"

namespace embsim {
namespace {

/// `cache_index_table_map`.
constexpr int kBytesPerCachedRow = 4;
/// `lxu_cache_state` and `lxu_state`.
constexpr int kBytesPerLine = 16;

}  // namespace

RowBytes::RowBytes(const ShardingPlan& plan, const Shard& shard, OptimizerType optimizer)
    : weights(shard.dim * size_of(plan.tables[shard.table].spec.dtype)) {
  const auto [first, second] = state_widths(optimizer, kMaxDim);
  for (const int width : {first, second}) {
    if (width == 1) row_wise_state += 4;
    if (width == kMaxDim) element_wise_state += 4 * shard.dim;
  }
}

double hbm_bytes(const ShardingPlan& plan, const Tbe& tbe, OptimizerType optimizer) {
  double bytes = 0;
  double cached_rows = 0;
  int widest = 0;
  for (const Shard& shard : tbe.shards) {
    const RowBytes row(plan, shard, optimizer);
    const bool on_device = plan.tables[shard.table].spec.placement == Placement::device;
    bytes += static_cast<double>(shard.rows) *
             (row.row_wise_state + (on_device ? row.weights + row.element_wise_state : 0));
    if (!plan.is_cached(shard)) continue;
    cached_rows += static_cast<double>(shard.rows);
    widest = std::max(widest, row.weights);
  }
  if (cached_rows == 0) return bytes;
  const std::int64_t sets = cache_sets_for(static_cast<std::int64_t>(std::min(cached_rows, 0x1p62)),
                                           plan.load_factor_of(tbe));
  const int line = widest + kBytesPerLine + (plan.prefetch_pipeline ? kBytesPerLock : 0);
  return bytes + cached_rows * kBytesPerCachedRow + static_cast<double>(sets) * kCacheWays * line;
}

double most_hbm_bytes(const ShardingPlan& plan, OptimizerType optimizer) {
  std::vector<double> by_rank(plan.ranks);
  for (const Tbe& tbe : plan.tbes()) by_rank[tbe.rank] += hbm_bytes(plan, tbe, optimizer);
  return std::ranges::max(by_rank);
}

}  // namespace embsim
