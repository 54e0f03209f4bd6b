#include "sim/planner/survey.h"

#include <algorithm>
#include <set>

#include "core/base/threads.h"
#include "embsim/cache.h"
#include "sim/replay/driver.h"
#include "sim/replay/full_batches.h"

namespace embsim {
namespace {

/// A few batches that are evenly spread over the last full ones, which a simulation costs.
std::set<std::int64_t> batches_to_keep(const TraceReader& trace, const FullBatches& full,
                                       std::int64_t costed) {
  constexpr std::int64_t kMostIds = 1 << 25;
  constexpr std::int64_t kMostBatches = 32;
  const std::int64_t ids = std::max<std::int64_t>(1, trace.lookups() / trace.batches());
  const std::int64_t count =
      std::clamp<std::int64_t>(kMostIds / ids, 1, std::min(kMostBatches, costed));
  std::set<std::int64_t> kept;
  for (std::int64_t i = 0; i < count; ++i) kept.insert(full.numbers.rbegin()[i * costed / count]);
  return kept;
}

}  // namespace

Survey::Survey(TraceReader& trace, const ShardingPlan& plan, const LoadOptions& options)
    : optimizer_(options.optimizer), tables_(plan.tables.size()) {
  for (int f = 0; const int table : trace.schema().feature_table_map()) {
    tables_[table].features.push_back(f++);
    tables_[table].pooling_factors.push_back(0);
  }
  std::vector<FootprintCounter> counters;
  for (const ShardedTable& table : plan.tables) {
    counters.emplace_back(table.spec.rows);
    widest_dim_ = std::max(widest_dim_, table.spec.dim);
  }
  const FullBatches full(trace);
  const std::set<std::int64_t> kept = batches_to_keep(trace, full, options.batches);

  const auto count = [&](std::int64_t number, TraceBatch& batch) {
    if (kept.contains(number)) input_ = input_of(trace.schema(), batch, plan.ranks);
    if (options.postproc) options.postproc(number, batch);
    has_weights_ = !batch.sparse.per_sample_weights.empty();
    const bool is_full = std::ranges::binary_search(full.numbers, number);
    run_tasks(std::ssize(tables_), thread_count(options.threads), [&](std::int64_t t) {
      Table& table = tables_[t];
      for (std::size_t f = 0; f < table.features.size(); ++f) {
        const auto rows = batch.sparse.indices_of(table.features[f]);
        table.pooling_factors[f] += static_cast<double>(rows.size());
        if (is_full) counters[t].add(rows);
      }
      if (is_full) counters[t].end_batch();
      if (!kept.contains(number)) return;
      table.whole.emplace_back().assign(batch.sparse, table.features);
      table.first_rank.emplace_back().assign(batch.sparse, table.features, {0, plan.ranks});
    });
  };
  std::deque<CacheInput> none;
  replay_batches(trace, plan, none, {},
                 {.threads = options.threads, .rework = count, .progress = options.progress});
  run_tasks(std::ssize(tables_), thread_count(options.threads), [&](std::int64_t t) {
    tables_[t].footprint = counters[t].finish();
    for (double& ids : tables_[t].pooling_factors)
      ids /= static_cast<double>(std::max<std::int64_t>(1, trace.samples()));
  });
  for (const ShardedTable& table : plan.tables) {
    const auto module =
        Traffic::module_of(table.spec.pooling != Pooling::none, is_weighted(table.spec));
    if (std::ranges::count(modules_, module) == 0) modules_.push_back(module);
  }
}

const Survey::Lookups& Survey::lookups_of(int table, RowRange block, bool is_replica) const {
  const auto [entry, is_new] = counted_.try_emplace({table, block.first, block.count, is_replica});
  Lookups& mean = entry->second;
  if (!is_new) return mean;
  const std::vector<SortedRows>& batches =
      is_replica ? tables_[table].first_rank : tables_[table].whole;
  const auto count = static_cast<double>(batches.size());
  for (const SortedRows& batch : batches) {
    const RowCounts counts = batch.counts_in(block);
    mean.bags += static_cast<double>(batch.bags()) / count;
    for (std::size_t bin = 0; bin < RowCounts::kBins; ++bin) {
      mean.counts.rows[bin] += counts.rows[bin] / count;
      mean.counts.lookups[bin] += counts.lookups[bin] / count;
    }
  }
  return mean;
}

KeptRows Survey::rows_in(double batches) const {
  KeptRows rows;
  rows.reserve(tables_.size());
  for (const Table& table : tables_) rows.push_back(table.footprint.rows(batches));
  return rows;
}

std::vector<double> Survey::new_rows_after(double batches) const {
  std::vector<double> rows;
  rows.reserve(tables_.size());
  for (const Table& table : tables_) rows.push_back(table.footprint.misses(batches));
  return rows;
}

// A block that has a share of the table's distinct rows misses that share of what the whole table
// would miss in a cache that is larger in proportion.
ShardLoad Survey::load_of(const ShardingPlan& plan, const Shard& shard, double dram_batches,
                          double keep_batches) const {
  ShardLoad load(plan, shard, optimizer_);
  const Lookups& own = lookups_of(shard.table, {shard.first_row, shard.rows}, load.is_replica);
  load.bags = own.bags;
  load.counts = own.counts;
  load.is_weighted = is_weighted(plan.tables[shard.table].spec);
  if (plan.grouping == ShardingPlan::Grouping::as_torchrec) load.widest_dim = widest_dim_;
  const double distinct = own.counts.distinct();
  if (!plan.is_cached(shard) || distinct == 0) return load;

  const auto lines = static_cast<double>(
      std::max<std::int64_t>(kCacheWays, plan.cache_rows_of({shard.rank, {shard}}, shard.rows)));
  const double share =
      distinct /
      lookups_of(shard.table, {0, plan.tables[shard.table].spec.rows}, false).counts.distinct();
  const std::array alone{&tables_[shard.table].footprint};
  const double misses =
      std::min(distinct, share * steady_misses(alone, lines / share, kCacheWays).front());
  // The lines that are in use are locked, and under prefetch those of the batch before too.
  const double room = plan.prefetch_pipeline ? std::max(lines / 2, lines - misses) : lines;
  const double uncached = std::max(0.0, distinct - room);
  const double fetched = std::max(0.0, misses - uncached);
  load.cache = {fetched, fetched, uncached, uncached * own.counts.total() / distinct};
  if (load.store == Store::dram_ssd)
    load.cache.ssd_reads = load.cache.ssd_writes =
        std::min(fetched + uncached, share * alone.front()->misses(dram_batches));
  if (load.module == Module::kv)
    load.retention = {share * alone.front()->misses(keep_batches),
                      share * alone.front()->rows(keep_batches) <= lines,
                      keep_batches <= dram_batches};
  return load;
}

}  // namespace embsim
