#include "sim/costs/kernel_costs.h"

namespace embsim {
namespace {

// About how many kernels FBGEMM launches in each pass.
constexpr double kCacheKernels = 10;
constexpr double kLookupKernels = 2;
constexpr double kUpdateKernels = 10;

}  // namespace

ShardLoad::ShardLoad(const ShardingPlan& plan, const Shard& shard, OptimizerType optimizer)
    : rows(shard.rows),
      dim(shard.dim),
      row(plan, shard, optimizer),
      placement(plan.tables[shard.table].spec.placement),
      is_pooled(plan.tables[shard.table].spec.pooling != Pooling::none),
      is_replica(plan.tables[shard.table].sharding == Sharding::data_parallel) {}

TbeWork work_of(const Hardware& hardware, const ShardLoad& shard) {
  const auto memory_us = [&](double bytes) { return bytes / (1000 * hardware.memory_gb_s); };
  const double lookups = shard.counts.total();
  const double distinct = shard.counts.distinct();
  const double row = shard.row.weights;
  const double output = (shard.is_pooled ? shard.bags : lookups) * shard.dim * 4;
  const CacheTraffic cache =
      shard.placement == Placement::host ? CacheTraffic{0, 0, distinct, lookups} : shard.cache;
  const double host_state = shard.placement == Placement::device ? 0 : shard.row.element_wise_state;
  const double state = shard.row.row_wise_state + shard.row.element_wise_state - host_state;
  const double updated =
      shard.is_replica ? static_cast<double>(shard.rows) * row : 2 * distinct * (row + state);
  const double over_link = cache.uncached_rows * row + distinct * host_state;

  TbeWork work;
  if (shard.placement == Placement::cached)
    work.cache_fill = {
        0,
        lookups * hardware.cache_ns / 1000 + memory_us((cache.fetched + cache.written_back) * row),
        cache.fetched * row, cache.written_back * row};
  work.lookup = {0, lookups * hardware.lookup_ns / 1000 + memory_us(distinct * row + output),
                 (cache.uncached_rows +
                  hardware.repeat_share * (cache.uncached_lookups - cache.uncached_rows)) *
                     row};
  work.update = {0, lookups * hardware.update_ns / 1000 + memory_us(updated + output), over_link,
                 over_link};
  return work;
}

TbeWork work_of(const Hardware& /*hardware*/, const TbeKind& tbe) {
  return {{tbe.has_cache ? kCacheKernels : 0}, {kLookupKernels}, {kUpdateKernels}};
}

}  // namespace embsim
