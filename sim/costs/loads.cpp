#include "sim/costs/loads.h"

#include <algorithm>
#include <deque>

#include "core/base/threads.h"
#include "sim/costs/cold_caches.h"
#include "sim/policies/open_caches.h"
#include "sim/replay/full_batches.h"
#include "sim/replay/job_memory.h"
#include "sim/replay/simulated_cache.h"

namespace embsim {
namespace {

/// The collectives whose bytes follow from a batch.
constexpr std::array kExchanges{&CollectiveBytes::exchange_sizes, &CollectiveBytes::exchange_ids,
                                &CollectiveBytes::exchange_output,
                                &CollectiveBytes::exchange_gradients};

/// The caches of a plan's TBEs.
class Caches {
 public:
  Caches(TraceReader& trace, const ShardingPlan& plan, const std::vector<Tbe>& tbes,
         const LoadOptions& options)
      : inputs(cache_inputs(trace, plan, tbes, {Placement::cached}, 1)),
        chosen(options.policy),
        missed_(inputs.size()) {
    const auto rows_of = [&](const CacheInput& input) {
      return plan.cache_rows_of(input.tbe, input.linearizer.sentinel(), options.load_factor);
    };
    require_memory(trace, [&](const std::vector<double>& by_table) {
      double bytes = 0;
      for (const CacheInput& input : inputs) {
        const double ids = input.distinct_ids(plan, by_table);
        bytes += Linearizer::kBytesPerId * ids +
                 chosen.kind.bytes(static_cast<double>(rows_of(input)), ids, /*explains=*/true);
        if (store_of(plan.tables[input.tbe.shards.front().table]) == Store::dram_ssd)
          bytes += lookup_cache_bytes(ids, ids, /*explains=*/false);
      }
      return bytes;
    });
    const bool is_default = options.policy.name == PolicyChoice().name;
    const ChosenPolicy key_value({.name = "kv"});
    for (const CacheInput& input : inputs) {
      const PolicyOptions own{.rows = rows_of(input),
                              .backend = options.backend,
                              .prefetch_depth = plan.prefetch_pipeline && is_default ? 1 : 0};
      std::optional<StoreChoice> store = planned_store(plan, input.tbe, options.optimizer);
      const ChosenPolicy& policy = store && is_default ? key_value : chosen;
      history = std::max(history, policy.kind.history);
      // The traffic of a store with one tier is that of its cache.
      if (store && store->store != Store::dram_ssd) store.reset();
      dram_rows_.push_back(store ? std::optional(store->dram_rows) : std::nullopt);
      caches_.emplace_back(input, plan, options.optimizer, policy, own, store);
    }
  }

  void access(std::int64_t cache, std::int64_t batch) {
    caches_[cache].access(batch);
    for (const ShardCounts& counts : caches_[cache].counts())
      missed_[cache] += caches_[cache].rows_filled(counts);
  }

  /// Calls `take(shard, traffic)` for each cached shard, with what the last batch made it move.
  void for_each_shard(const std::function<void(const Shard&, const CacheTraffic&)>& take) const {
    for (std::size_t c = 0; c < inputs.size(); ++c) {
      for (std::size_t s = 0; const ShardCounts& counts : caches_[c].counts())
        take(inputs[c].linearizer.shards()[s++],
             {static_cast<double>(counts.rows_fetched),
              static_cast<double>(counts.rows_written_back),
              static_cast<double>(counts.distinct_uncached),
              static_cast<double>(counts.uncached_lookups),
              static_cast<double>(counts.tiers.ssd_hits + counts.tiers.new_rows),
              static_cast<double>(counts.tiers.demoted + counts.tiers.bypassed)});
    }
  }

  std::vector<double> lock_bytes(const ShardingPlan& plan) const {
    std::vector<double> bytes(plan.ranks);
    for (std::size_t c = 0; c < inputs.size() && plan.prefetch_pipeline; ++c)
      bytes[inputs[c].tbe.rank] += static_cast<double>(caches_[c].policy()->rows()) * kBytesPerLock;
    return bytes;
  }

  ColdCaches::Sizes sizes(std::size_t cache) const {
    return {*caches_[cache].policy(), dram_rows_[cache]};
  }
  bool is_dram_filled(std::size_t cache) const {
    return !dram_rows_[cache] || caches_[cache].lower_tiers()->is_dram_filled();
  }
  bool is_filled(std::size_t cache) const {
    return missed_[cache] >= caches_[cache].rows_to_fill();
  }

  std::deque<CacheInput> inputs;
  ChosenPolicy chosen;
  History::Detail history = History::Detail::marks;  ///< The most that some cache needs.

 private:
  std::deque<SimulatedCache> caches_;
  std::vector<std::int64_t> missed_;
  std::vector<std::optional<std::int64_t>> dram_rows_;
};

/// What the batch in hand asks of one table's shards.
struct TableLoad {
  void count(const JaggedBatch& batch, bool is_weighted) {
    SortedRows rows;
    for (std::size_t s = 0; s < shards.size(); ++s) {
      if (s == 0 || loads[s].is_replica) rows.assign(batch, features, shards[s].samples);
      loads[s].counts = rows.counts_in({shards[s].first_row, shards[s].rows});
      loads[s].bags = static_cast<double>(rows.bags());
      loads[s].is_weighted = is_weighted;
    }
  }

  ShardLoad& load_of(const Shard& shard) {
    const auto index_of = [](const Shard& own) { return own.part.index; };
    return loads[std::ranges::lower_bound(shards, shard.part.index, {}, index_of) - shards.begin()];
  }

  std::vector<int> features{};
  std::vector<Shard> shards{};
  std::vector<ShardLoad> loads{};
};

/// Tells the shards of `kv` tables in a cache how many of their rows are new, and which tiers have
/// room for all rows.
void set_retention(const ShardingPlan& plan, const Tbe& tbe, const ColdCaches::Sizes& sizes,
                   const LoadOptions& options, std::vector<TableLoad>& tables) {
  double rows = 0;
  for (const Shard& shard : tbe.shards) rows += rows_held(plan, shard, options.kept_rows);
  for (const Shard& shard : tbe.shards) {
    const TableSpec& table = plan.tables[shard.table].spec;
    if (table.module != Module::kv) continue;
    tables[shard.table].load_of(shard).retention = {
        options.new_rows[shard.table] * ratio(shard.rows, table.rows),
        rows <= static_cast<double>(sizes.policy.rows()),
        rows <= static_cast<double>(sizes.dram_rows.value_or(0))};
  }
}

TbeKind kind_of(const ShardingPlan& plan, const Tbe& tbe, bool has_weights) {
  const TableSpec& first = plan.tables[tbe.shards.front().table].spec;
  TbeKind kind{.is_pooled = first.pooling != Pooling::none,
               .is_weighted = first.weighted.value_or(has_weights)};
  for (const Shard& shard : tbe.shards) {
    kind.has_cache |= plan.is_cached(shard);
    kind.has_store |= store_of(plan.tables[shard.table]) != Store::resident;
    kind.rows += static_cast<double>(shard.rows);
  }
  return kind;
}

}  // namespace

RankLoad RankLoad::of(const Hardware& hardware, const ShardLoad& shard) {
  const double lookups = shard.counts.total();
  return {work_of(hardware, shard), lookups, shard.bags,
          shard.placement == Placement::cached ? lookups : 0,
          (shard.is_pooled ? shard.bags : lookups) * shard.dim * size_of(DType::fp32)};
}

RankLoad RankLoad::operator+(const RankLoad& more) const {
  return {work + more.work, lookups + more.lookups, bags + more.bags,
          cached_lookups + more.cached_lookups, output_bytes + more.output_bytes};
}

RankLoad RankLoad::operator*(double factor) const {
  return {work * factor, lookups * factor, bags * factor, cached_lookups * factor,
          output_bytes * factor};
}

Loads Loads::at(Guess guess) const {
  Loads loads = *this;
  for (std::size_t b = 0; b < guessed_ranks.size(); ++b)
    loads.batches[b].ranks = guessed_ranks[b][guess];
  return loads;
}

StoreWork Loads::stores_of(const BatchLoad& batch, int host) const {
  StoreWork work;
  for (int rank = host * ranks_per_host; rank < std::min(ranks, (host + 1) * ranks_per_host);
       ++rank)
    work = work + batch.ranks[rank].work.store;
  return work;
}

BatchLoad input_of(const TraceSchema& schema, const TraceBatch& batch, int ranks) {
  const JaggedBatch& sparse = batch.sparse;
  const std::int64_t ids = std::ssize(sparse.indices);
  std::int64_t floats = std::ssize(batch.dense) + std::ssize(batch.labels);
  for (int f = 0; f < std::ssize(schema.features) && schema.has_weights; ++f) {
    if (schema.tables[schema.features[f].table].weighted.value_or(true))
      floats += std::ssize(sparse.indices_of(f));
  }
  const std::int64_t bytes =
      WireBytes::of_ids(ids, sparse.shape.bags(), /*weighted=*/false) + 4 * floats;
  return {static_cast<double>(ids), static_cast<double>(bytes), std::vector<RankLoad>(ranks)};
}

Loads measure_loads(TraceReader& trace, const ShardingPlan& plan, const Hardware& hardware,
                    const LoadOptions& options) {
  const std::vector<Tbe> tbes = plan.tbes();
  Caches caches(trace, plan, tbes, options);
  Loads loads{plan.ranks, plan.ranks_per_host, 0, caches.lock_bytes(plan)};
  std::vector<TableLoad> tables(plan.tables.size());
  for (int f = 0; const int table : trace.schema().feature_table_map())
    tables[table].features.push_back(f++);
  for (int t = 0; t < std::ssize(tables); ++t) {
    tables[t].shards = plan.shards_of(t);
    for (const Shard& shard : tables[t].shards)
      tables[t].loads.emplace_back(plan, shard, options.optimizer);
    loads.replica_bytes += replica_bytes(plan.tables[t]);
  }
  for (const Tbe& tbe : tbes) {
    const int widest = std::ranges::max(tbe.shards, {}, &Shard::dim).dim;
    for (const Shard& shard : tbe.shards) tables[shard.table].load_of(shard).widest_dim = widest;
  }
  for (std::size_t c = 0; c < caches.inputs.size() && !options.kept_rows.empty(); ++c)
    set_retention(plan, caches.inputs[c].tbe, caches.sizes(c), options, tables);

  const FullBatches full(trace);
  const std::int64_t first_kept = full.numbers[full.numbers.size() - options.batches];
  ColdCaches cold(caches.inputs, thread_count(options.threads));
  BatchLoad load;
  bool has_weights = false;
  bool is_full = false;
  const auto rework = [&](std::int64_t number, TraceBatch& batch) {
    is_full = std::ranges::binary_search(full.numbers, number);
    for (std::size_t c = 0; c < caches.inputs.size() && number <= first_kept; ++c) {
      if (caches.is_filled(c)) cold.note_filled(c, caches.is_dram_filled(c));
    }
    load = input_of(trace.schema(), batch, plan.ranks);
    if (options.postproc) options.postproc(number, batch);
    has_weights = !batch.sparse.per_sample_weights.empty();
    run_tasks(std::ssize(tables), thread_count(options.threads), [&](std::int64_t t) {
      tables[t].count(batch.sparse, plan.tables[t].spec.weighted.value_or(has_weights));
    });
  };
  const auto begin_batch = [&](const BucketizedBatch& batch) {
    if (is_full) cold.add_batch(batch);
  };
  const auto end_batch = [&](std::int64_t batch) {
    if (!is_full) return;
    std::vector<RankTraffic> traffic(plan.ranks);
    for (int t = 0; t < std::ssize(tables); ++t)
      load.received_bytes += add_traffic(plan, t, tables[t].shards, tables[t].loads, traffic);
    load.exchanges = exchanges_of(plan, traffic, has_weights);
    const CollectiveBytes bytes = load.exchanges.bytes();
    for (const auto member : kExchanges) loads.mean_bytes.*member += bytes.*member;
    if (batch < first_kept) return;

    caches.for_each_shard([&](const Shard& shard, const CacheTraffic& moved) {
      tables[shard.table].load_of(shard).cache = moved;
    });
    for (const Tbe& tbe : tbes) {
      RankLoad& rank = load.ranks[tbe.rank];
      rank.work = rank.work + work_of(hardware, kind_of(plan, tbe, has_weights));
      for (const Shard& shard : tbe.shards) {
        const ShardLoad& own = tables[shard.table].load_of(shard);
        if (cold.put_aside(shard, own)) continue;
        rank = rank + RankLoad::of(hardware, own);
        loads.tiers.add(own.store_traffic());
      }
    }
    loads.batches.push_back(std::move(load));
  };
  replay_batches(trace, plan, caches.inputs,
                 {{.begin_batch = begin_batch,
                   .tasks = std::ssize(caches.inputs),
                   .observe = std::bind_front(&Caches::access, &caches),
                   .end_batch = end_batch}},
                 {.history = caches.history,
                  .threads = options.threads,
                  .rework = rework,
                  .progress = options.progress});

  cold.add_steady_loads(hardware, caches.chosen.kind, std::bind_front(&Caches::sizes, &caches),
                        loads);
  for (const auto member : kExchanges)
    loads.mean_bytes.*member /= static_cast<double>(full.numbers.size());
  return loads;
}

}  // namespace embsim
