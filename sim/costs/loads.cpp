#include "sim/costs/loads.h"

#include <algorithm>
#include <cmath>
#include <deque>

#include "core/names.h"
#include "sim/replay/full_batches.h"
#include "sim/replay/job_memory.h"
#include "sim/replay/simulated_cache.h"

namespace embsim {
namespace {

/// Adds what a cache, or shards without one, did with the last batch.
void add_load(const ShardingPlan& plan, const CacheInput& input, const SimulatedCache& cache,
              const BatchShape& shape, RankLoad& load) {
  const std::vector<Shard>& shards = input.linearizer.shards();
  std::vector<std::int64_t> bags(shards.size());
  for (const auto& [feature, shard, part] : input.linearizer.segments()) {
    if (shard >= 0) bags[shard] += shape.first_bag(feature + 1) - shape.first_bag(feature);
  }
  const auto add = [](double& sum, std::int64_t count, int each = 1) {
    sum += static_cast<double>(count * each);
  };
  for (std::size_t s = 0; s < shards.size(); ++s) {
    const ShardCounts& counts = cache.counts()[s];
    const RowBytes& row = cache.row_bytes(s);
    const ShardedTable& table = plan.tables[shards[s].table];
    const bool pooled = table.spec.pooling != Pooling::none;
    add(load.lookups, counts.all_lookups);
    add(load.bags, bags[s]);
    add(load.row_bytes, counts.distinct_rows, row.weights);
    add(load.state_bytes, counts.distinct_rows, row.row_wise_state);
    add(input.placement == Placement::device ? load.state_bytes : load.host_state_bytes,
        counts.distinct_rows, row.element_wise_state);
    add(pooled && table.sharding == Sharding::row_wise ? load.reduced_bytes : load.all_to_all_bytes,
        pooled ? bags[s] : counts.all_lookups, shards[s].dim * size_of(DType::fp32));
    add(load.cached_lookups, counts.lookups);
    add(load.fetched_bytes, counts.rows_fetched, row.weights);
    add(load.written_back_bytes, counts.rows_written_back, row.weights);
    add(load.uncached_bytes, counts.distinct_uncached, row.weights);
    add(load.repeated_bytes, counts.uncached_lookups - counts.distinct_uncached, row.weights);
  }
}

std::int64_t rows_fetched(const SimulatedCache& cache) {
  std::int64_t rows = 0;
  for (const ShardCounts& counts : cache.counts()) rows += counts.rows_fetched;
  return rows;
}

double id_bytes(double ids, double bags, bool weighted) {
  return static_cast<double>(WireBytes::of_ids(std::llround(ids), std::llround(bags), weighted));
}

BatchLoad input_of(const TraceBatch& batch, int ranks) {
  const auto ids = static_cast<double>(batch.sparse.indices.size());
  return {ids,
          id_bytes(ids, static_cast<double>(batch.sparse.shape.bags()),
                   !batch.sparse.per_sample_weights.empty()) +
              4 * static_cast<double>(batch.dense.size() + batch.labels.size()),
          std::vector<RankLoad>(ranks)};
}

/// Every rank sends an equal share of the ids and gets one of the output, so those are never the
/// larger.
void size_collectives(BatchLoad& batch, bool weighted, Loads& loads) {
  const auto ranks = static_cast<double>(batch.ranks.size());
  for (auto own = loads.ranks.begin(); const RankLoad& rank : batch.ranks) {
    const double size_bytes = ranks * WireBytes::kSizes * own++->segments;
    loads.mean_bytes.exchange_sizes += size_bytes;
    loads.mean_bytes.exchange_ids += id_bytes(rank.lookups, rank.bags, weighted);
    loads.mean_bytes.exchange_output += rank.all_to_all_bytes + rank.reduced_bytes;
    batch.size_bytes = std::max(batch.size_bytes, size_bytes);
    batch.received_bytes += (rank.all_to_all_bytes + rank.reduced_bytes / ranks) / ranks;
    batch.id_bytes = std::max(batch.id_bytes, id_bytes(rank.lookups, rank.bags, weighted));
    batch.all_to_all_bytes = std::max(batch.all_to_all_bytes, rank.all_to_all_bytes);
    batch.reduced_bytes = std::max(batch.reduced_bytes, rank.reduced_bytes);
  }
}

}  // namespace

Loads measure_loads(TraceReader& trace, const ShardingPlan& plan, const LoadOptions& options) {
  Loads loads{std::vector<Loads::Rank>(plan.ranks)};
  const std::vector<Tbe> tbes = plan.tbes();
  std::deque<CacheInput> inputs =
      cache_inputs(trace, plan, tbes, {Placement::device, Placement::host, Placement::cached}, 1);
  const PolicyKind& lru = find_policy(name_of(CacheAlgorithm::lru));
  const auto rows_of = [&](const CacheInput& input) {
    return input.is_cached()
               ? plan.cache_rows_of(input.tbe, input.linearizer.sentinel(), options.load_factor)
               : 0;
  };
  require_memory(trace, [&](const std::vector<double>& by_table) {
    double bytes = 0;
    for (const CacheInput& input : inputs) {
      const double ids = input.distinct_ids(plan, by_table);
      bytes += Linearizer::kBytesPerId * ids;
      if (input.is_cached())
        bytes += lru.bytes(static_cast<double>(rows_of(input)), ids, /*explains=*/true);
    }
    return bytes;
  });

  for (const Tbe& tbe : tbes) ++loads.ranks[tbe.rank].tbes;
  std::deque<SimulatedCache> caches;
  for (const CacheInput& input : inputs) {
    const PolicyOptions own{.rows = rows_of(input),
                            .backend = options.backend,
                            .prefetch_depth = plan.prefetch_pipeline ? 1 : 0};
    const CachePolicy* cache =
        caches.emplace_back(input, plan, options.optimizer, lru, own).policy();
    Loads::Rank& rank = loads.ranks[input.tbe.rank];
    for (const Linearizer::Segment& segment : input.linearizer.segments())
      rank.segments += segment.shard >= 0 ? 1 : 0;
    if (cache == nullptr) continue;
    ++rank.caches;
    if (plan.prefetch_pipeline)
      rank.lock_bytes += static_cast<double>(cache->rows()) * kBytesPerLock;
  }

  const FullBatches full(trace);
  const std::int64_t first_kept = full.numbers[full.numbers.size() - options.batches];
  std::vector<std::int64_t> fetched(inputs.size());
  BatchLoad load;
  BatchShape shape;
  bool weighted = false;
  const auto rework = [&](std::int64_t number, TraceBatch& batch) {
    load = input_of(batch, plan.ranks);
    if (options.postproc) options.postproc(number, batch);
    shape = batch.sparse.shape;
    weighted = !batch.sparse.per_sample_weights.empty();
  };
  const auto observe = [&](std::int64_t l, std::int64_t batch) {
    caches[l].access(batch);
    fetched[l] += rows_fetched(caches[l]);
  };
  const auto end_batch = [&](std::int64_t batch) {
    if (!std::ranges::binary_search(full.numbers, batch)) return;
    for (std::size_t l = 0; l < inputs.size(); ++l)
      add_load(plan, inputs[l], caches[l], shape, load.ranks[inputs[l].tbe.rank]);
    size_collectives(load, weighted, loads);
    if (batch >= first_kept) loads.batches.push_back(std::move(load));
  };
  replay_batches(trace, plan, inputs,
                 {{.tasks = std::ssize(inputs), .observe = observe, .end_batch = end_batch}},
                 {.with_history = true,
                  .threads = options.threads,
                  .rework = rework,
                  .progress = options.progress});

  for (std::size_t l = 0; l < inputs.size(); ++l)
    loads.is_cold_start |= rows_fetched(caches[l]) > 0 && fetched[l] < caches[l].rows_to_fill();
  CollectiveBytes& mean = loads.mean_bytes;
  for (double* bytes : {&mean.exchange_sizes, &mean.exchange_ids, &mean.exchange_output})
    *bytes /= static_cast<double>(full.numbers.size());
  mean.exchange_gradients = mean.exchange_output;
  return loads;
}

}  // namespace embsim
