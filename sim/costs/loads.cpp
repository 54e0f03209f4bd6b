#include "sim/costs/loads.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>

#include "core/base/threads.h"
#include "core/names.h"
#include "sim/planner/memory_model.h"
#include "sim/policies/cache_policy.h"
#include "sim/replay/full_batches.h"
#include "sim/replay/job_memory.h"

namespace embsim {
namespace {

/// Those shards of a TBE that have one placement.
class ShardGroup {
 public:
  ShardGroup(const ShardingPlan& plan, const Tbe& tbe, Placement placement, Linearizer linearizer,
             const LoadOptions& options, std::int64_t most_dense_lines)
      : plan_(plan), placement_(placement), linearizer_(std::move(linearizer)) {
    for (const Shard& shard : linearizer_.shards())
      rows_.emplace_back(plan, shard, options.optimizer);
    if (placement != Placement::cached) return;
    cache_ =
        find_policy(name_of(CacheAlgorithm::lru))
            .make({.rows = plan.cache_rows_of(tbe, linearizer_.sentinel(), options.load_factor),
                   .sentinel = linearizer_.sentinel(),
                   .backend = options.backend,
                   .prefetch_depth = plan.prefetch_pipeline ? 1 : 0,
                   .most_dense_lines = most_dense_lines});
  }

  const CachePolicy* cache() const { return cache_.get(); }

  /// Whether its cache still had room for the rows that the last batch fetched.
  bool is_filling() const {
    return cache_ && last_fetched_ > 0 &&
           fetched_ < std::min(cache_->rows(), linearizer_.sentinel());
  }

  void serve(const BucketizedBatch& batch, RankLoad& load) {
    linearizer_.linearize(batch, lookups_);
    history_.advance(lookups_);
    outcome_.start(lookups_.keys.size());
    if (cache_) cache_->access(lookups_, history_, outcome_);
    for (std::size_t s = 0; s < lookups_.ends.size(); ++s) add_segment(s, batch.shape(), load);
    last_fetched_ = 0;
    for (const auto [lookup, flags] : outcome_.events()) {
      last_fetched_ += (flags & Outcome::fetched) != 0 ? 1 : 0;
      const int bytes = row_of(lookups_.keys[lookup]).weights;
      if ((flags & Outcome::fetched) != 0) load.fetched_bytes += bytes;
      if ((flags & Outcome::uncached) != 0)
        (history_.is_first(lookup) ? load.uncached_bytes : load.repeated_bytes) += bytes;
    }
    fetched_ += last_fetched_;
    for (const IdOrdinal key : outcome_.evicted) load.written_back_bytes += row_of(key).weights;
  }

 private:
  const RowBytes& row_of(IdOrdinal key) const {
    return rows_[rows_.size() == 1 ? 0 : linearizer_.shard_of(key)];
  }

  void add_segment(std::size_t number, const BatchShape& shape, RankLoad& load) const {
    const Linearizer::Segment& segment = linearizer_.segments()[number];
    if (segment.shard < 0) return;
    const std::int64_t start = number == 0 ? 0 : lookups_.ends[number - 1];
    const auto lookups = static_cast<double>(lookups_.ends[number] - start);
    const auto bags = static_cast<double>(shape.first_bag(segment.feature + 1) -
                                          shape.first_bag(segment.feature));
    double distinct = 0;
    for (std::int64_t i = start; i < lookups_.ends[number]; ++i)
      distinct += history_.is_first(i) ? 1 : 0;

    const RowBytes& row = rows_[segment.shard];
    const ShardedTable& table = plan_.tables[segment.part.table];
    const bool pooled = table.spec.pooling != Pooling::none;
    load.lookups += lookups;
    load.bags += bags;
    load.row_bytes += distinct * row.weights;
    load.state_bytes += distinct * row.row_wise_state;
    (placement_ == Placement::device ? load.state_bytes : load.host_state_bytes) +=
        distinct * row.element_wise_state;
    (pooled && table.sharding == Sharding::row_wise ? load.reduced_bytes : load.all_to_all_bytes) +=
        (pooled ? bags : lookups) * segment.part.dim * sizeof(float);
    if (placement_ == Placement::cached) load.cached_lookups += lookups;
    if (placement_ != Placement::host) return;
    load.uncached_bytes += distinct * row.weights;
    load.repeated_bytes += (lookups - distinct) * row.weights;
  }

  const ShardingPlan& plan_;
  Placement placement_;
  Linearizer linearizer_;
  std::vector<RowBytes> rows_;  ///< By shard.
  std::unique_ptr<CachePolicy> cache_;
  Lookups lookups_;
  History history_;
  Outcome outcome_;
  std::int64_t fetched_ = 0;
  std::int64_t last_fetched_ = 0;
};

/// About what the linearizers and caches take, if each table has so many distinct `ids`.
double bytes_needed(const ShardingPlan& plan, const LoadOptions& options,
                    const std::vector<double>& ids) {
  constexpr double kBytesToNumber = 28;
  double bytes = kBytesToNumber * std::reduce(ids.begin(), ids.end());
  for (std::size_t t = 0; t < ids.size(); ++t) {
    const ShardedTable& table = plan.tables[t];
    const double factor =
        options.load_factor.value_or(table.load_factor.value_or(ShardingPlan::kDefaultLoadFactor));
    if (table.spec.placement == Placement::cached)
      bytes += find_policy("fbgemm-lru")
                   .bytes(factor * static_cast<double>(table.spec.rows), ids[t], /*explains=*/true);
  }
  return bytes;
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
  std::vector<std::deque<ShardGroup>> groups(plan.ranks);
  KeyBudget budget(trace, 1);
  const std::vector<Tbe> tbes = plan.tbes();
  const std::int64_t most_dense_lines = budget.span / std::ssize(tbes);
  require_memory(trace,
                 [&](const std::vector<double>& ids) { return bytes_needed(plan, options, ids); });
  for (const Tbe& tbe : tbes) {
    Loads::Rank& rank = loads.ranks[tbe.rank];
    ++rank.tbes;
    for (const Placement placement : {Placement::device, Placement::host, Placement::cached}) {
      Linearizer linearizer(trace.schema(), plan, tbe, placement, budget);
      if (linearizer.shards().empty()) continue;
      rank.segments += static_cast<int>(std::ranges::count_if(
          linearizer.segments(),
          [](const Linearizer::Segment& segment) { return segment.shard >= 0; }));
      const CachePolicy* cache =
          groups[tbe.rank]
              .emplace_back(plan, tbe, placement, std::move(linearizer), options, most_dense_lines)
              .cache();
      if (cache == nullptr) continue;
      ++rank.caches;
      if (plan.prefetch_pipeline)
        rank.lock_bytes += static_cast<double>(cache->rows()) * kBytesPerLock;
    }
  }

  const FullBatches full(trace);
  const std::int64_t first_kept = full.numbers[full.numbers.size() - options.batches];
  BucketizedBatch bucketized(plan, /*with_samples=*/false);
  for (std::int64_t b = 0; b < trace.batches(); ++b) {
    BatchLoad load;
    bool weighted = false;
    bucketized.read(trace, b, [&](TraceBatch& batch) {
      load = input_of(batch, plan.ranks);
      if (options.postproc) options.postproc(b, batch);
      weighted = !batch.sparse.per_sample_weights.empty();
    });
    run_tasks(plan.ranks, thread_count(options.threads), [&](std::int64_t rank) {
      for (ShardGroup& group : groups[rank]) group.serve(bucketized, load.ranks[rank]);
    });
    if (options.progress) options.progress(ratio(b + 1, trace.batches()));
    if (!std::ranges::binary_search(full.numbers, b)) continue;
    size_collectives(load, weighted, loads);
    if (b >= first_kept) loads.batches.push_back(std::move(load));
  }
  for (const std::deque<ShardGroup>& of_rank : groups)
    loads.is_cold_start |= std::ranges::any_of(of_rank, &ShardGroup::is_filling);
  CollectiveBytes& mean = loads.mean_bytes;
  for (double* bytes : {&mean.exchange_sizes, &mean.exchange_ids, &mean.exchange_output})
    *bytes /= static_cast<double>(full.numbers.size());
  mean.exchange_gradients = mean.exchange_output;
  return loads;
}

}  // namespace embsim
