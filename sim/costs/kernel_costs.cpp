#include "sim/costs/kernel_costs.h"

#include <algorithm>
#include <cmath>

// Forward gives each bag to a group of lanes, which reads the bag's rows and writes their sum.
// Backward sorts the ids and finds the runs of equal ones. It then gives each run to a group of
// lanes, which reads the gradient of every bag in the run and updates the row. Each of those two
// kernels has a time on the SMs and a time in HBM, which overlap in part. Tables take their turns
// within a kernel, so each has the GPU's caches to itself.

namespace embsim {
namespace {

/// A narrower row costs as much to move as one of this size.
constexpr double kLeastRowBytes = 64;
/// The shares of the caches that hold distinct rows. The two halves of L2 keep a copy each of what
/// all SMs read, and ids and outputs pass through L1 too.
constexpr double kL2Share = 0.5;
constexpr double kL1Share = 0.75;

/// Linearizing the ids, and finding the runs among the sorted ones, are as much work as so many
/// passes of the sort.
constexpr double kPassesBesideSort = 2;

// The kernels of each pass that do not belong to a sort.
constexpr double kCacheKernels = 10;
constexpr double kLookupKernels = 2;
constexpr double kUpdateKernels = 13;
/// A key-value TBE also copies ids to the host, and rows to and from its scratch pad.
constexpr double kStoreFillKernels = 8;
constexpr double kStoreUpdateKernels = 2;
/// TorchRec's managed-collision modules run for one table at a time.
constexpr double kMchKernels = 16;
constexpr double kHashKernels = 8;

/// The passes of a radix sort of ids below `rows`, at 8 bits a pass.
double sort_passes(double rows) { return std::floor(std::log2(std::max(rows, 1.0)) / 8) + 1; }

/// Backward sorts the ids with their bags, and again with their weights and their cache lines.
double sorts_of_update(bool is_weighted, bool has_cache) {
  return 1 + (is_weighted ? 1 : 0) + (has_cache ? 1 : 0);
}

/// The warps that work on one row. A lane takes 4 columns, and all of a TBE's groups have 8, 16 or
/// 32 lanes, as its widest row needs.
double warps_of(int dim, int widest) {
  return widest <= 32 ? 0.25 : widest <= 64 ? 0.5 : std::ceil(dim / 128.0);
}

/// The formulas, for one batch on one shard.
struct ShardFormulas {
  /// The time of a kernel that keeps the SMs busy for `ns`, and moves `bytes` in HBM.
  double kernel_us(double ns, double bytes) const {
    return overlapped(ns / 1000, hardware.memory_us(bytes), hardware.overlap_share);
  }

  /// The time to bring the ids in order. A TBE's tables together are seldom short enough for fewer
  /// than three passes, however short this shard is.
  double sorting_us(double sorts) const {
    const double passes = std::max(3.0, sort_passes(static_cast<double>(shard.rows)));
    return lookups * (sorts * passes + kPassesBesideSort) * hardware.sort_ns / 1000;
  }

  /// The cache sorts the ids to find the distinct ones, and sorts those by their sets.
  Work cache_fill() const {
    if (!is_cached) return {};
    return {0,
            sorting_us(2) + (lookups * hardware.cache_ns + distinct * hardware.find_ns) / 1000 +
                hardware.memory_us((cache.fetched + cache.written_back) * row),
            cache.fetched * row, cache.written_back * row};
  }

  /// Rows in HBM pass through L2, while rows in host memory stay only in the L1 of one SM.
  Work lookup() const {
    const auto misses = [&](double bytes) { return shard.counts.repeats_missing(bytes / row); };
    const double from_hbm =
        rows_in_hbm > 0 ? (distinct + misses(l2_bytes)) * rows_in_hbm / distinct : 0;
    const double repeats =
        std::min(cache.uncached_lookups - cache.uncached_rows, lookups - distinct);
    const double again = repeats > 0 ? misses(l1_bytes) * repeats / (lookups - distinct) : 0;
    const double input = 8 * shard.bags + (is_weighted ? 12 : 8) * lookups;
    return {0,
            kernel_us(warps * (std::max(shard.bags, outputs) * hardware.bag_ns +
                               lookups * hardware.lookup_ns),
                      input + from_hbm * row + outputs * output_row),
            (cache.uncached_rows + hardware.repeat_share * again) * row};
  }

  Work update() const {
    // A bag's gradient is read for each of its ids, in the order of the rows and so at random.
    const double first_reads = std::min(outputs, lookups);
    const double in_l2 = first_reads > 0 ? std::min(1.0, l2_bytes / (first_reads * output_row)) : 1;
    const double gradient = (first_reads + (lookups - first_reads) * (1 - in_l2)) * output_row;

    const double state = shard.is_replica ? 0 : shard.row.element_wise_state;
    const double host_state = shard.placement == Placement::device ? 0 : state;
    // A replica's gradient is cleared and filled, and DDP then copies it into a bucket.
    const double written =
        shard.is_replica
            ? 3 * static_cast<double>(shard.rows) * shard.row.weights + distinct * row
            : 2 * (rows_in_hbm * row + distinct * (shard.row.row_wise_state + state - host_state));
    const double arrays = 1 + state / output_row;
    const double over_link = cache.uncached_rows * row + distinct * host_state;
    return {
        0,
        sorting_us(sorts_of_update(is_weighted, is_cached)) +
            kernel_us(warps * (lookups * hardware.update_ns + distinct * arrays * hardware.row_ns),
                      4 * lookups + gradient + written),
        over_link, over_link};
  }

  /// MCH finds each id by a binary search, and later sorts it with its history, by all 64 bits.
  Work remap() const {
    if (shard.module == Module::hash) return {kHashKernels, lookups * hardware.hash_ns / 1000};
    if (shard.module != Module::mch) return {};
    const double probes = 2 + std::log2(static_cast<double>(shard.rows));
    return {kMchKernels, lookups * (hardware.memory_us(probes * kLeastRowBytes) +
                                    sort_passes(0x1p63) * hardware.sort_ns / 1000)};
  }

  const Hardware& hardware;
  const ShardLoad& shard;

  double lookups = shard.counts.total();
  double distinct = shard.counts.distinct();
  double outputs = shard.is_pooled ? shard.bags : lookups;
  bool is_weighted = shard.is_weighted && shard.is_pooled;
  bool is_cached = shard.placement == Placement::cached;
  CacheTraffic cache =
      shard.placement == Placement::host ? CacheTraffic{0, 0, distinct, lookups} : shard.cache;
  double rows_in_hbm = std::max(0.0, distinct - cache.uncached_rows);

  double warps = warps_of(shard.dim, shard.widest_dim);
  double row = std::max<double>(shard.row.weights, kLeastRowBytes);
  double output_row = 4.0 * shard.dim;
  double l2_bytes = kL2Share * hardware.l2_mib * (1 << 20);
  double l1_bytes = kL1Share * hardware.l1_kib * (1 << 10);
};

}  // namespace

ShardLoad::ShardLoad(const ShardingPlan& plan, const Shard& shard, OptimizerType optimizer)
    : rows(shard.rows),
      dim(shard.dim),
      widest_dim(shard.dim),
      row(plan, shard, optimizer),
      placement(plan.tables[shard.table].spec.placement),
      is_pooled(plan.tables[shard.table].spec.pooling != Pooling::none),
      is_replica(plan.tables[shard.table].sharding == Sharding::data_parallel),
      module(plan.tables[shard.table].spec.module),
      store(store_of(plan.tables[shard.table])) {}

// A row that finds no line is read into the scratch pad, and written back from there.
StoreTraffic ShardLoad::store_traffic() const {
  if (store == Store::resident) return {};
  const double missed = cache.fetched + cache.uncached_rows;
  StoreTraffic traffic{.store = store,
                       .row_bytes = static_cast<double>(row.in_store),
                       .lookups = counts.distinct(),
                       .new_rows = std::min(missed, retention.new_rows)};
  // A tier that has room for all rows passes down only the lookups of new ones.
  traffic.misses = retention.fits_cache ? traffic.new_rows : missed;
  if (retention.fits_cache) return traffic;
  traffic.written_back = cache.written_back + cache.uncached_rows;
  if (store == Store::rocksdb) {
    traffic.ssd_reads = missed - traffic.new_rows;
    traffic.ssd_writes = traffic.written_back;
  } else if (!retention.fits_dram) {
    traffic.ssd_reads = std::max(0.0, std::min(missed, cache.ssd_reads) - traffic.new_rows);
    traffic.ssd_writes = cache.ssd_writes;
  }
  return traffic;
}

TbeWork work_of(const Hardware& hardware, const ShardLoad& shard) {
  const ShardFormulas formulas{hardware, shard};
  TbeWork work{formulas.cache_fill(), formulas.lookup(), formulas.update(), formulas.remap(),
               work_of(hardware, shard.store_traffic())};
  // The kernel for the gradient of the ids' weights reads what forward reads.
  if (formulas.is_weighted) work.update = work.update + work.lookup;
  return work;
}

TbeWork work_of(const Hardware& hardware, const TbeKind& tbe) {
  // A sort has four kernels for its histogram, and each pass clears its counters first.
  const double sort = 4 + 2 * sort_passes(tbe.rows);
  const bool is_weighted = tbe.is_weighted && tbe.is_pooled;
  const TbeWork work{{tbe.has_cache ? kCacheKernels + 2 * sort : 0},
                     {kLookupKernels},
                     {kUpdateKernels + (is_weighted ? 1 : 0) +
                      sort * sorts_of_update(is_weighted, tbe.has_cache)}};
  if (!tbe.has_store) return work;
  // The stream wakes a thread of the host, which then wakes the stream.
  return work + TbeWork{.cache_fill = {kStoreFillKernels},
                        .update = {kStoreUpdateKernels},
                        .store = {.gather_us = 2 * hardware.wake_us}};
}

}  // namespace embsim
