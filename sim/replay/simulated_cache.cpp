#include "sim/replay/simulated_cache.h"

#include <algorithm>
#include <array>

namespace embsim {

SimulatedCache::SimulatedCache(const CacheInput& input, const ShardingPlan& plan,
                               OptimizerType optimizer, const ChosenPolicy& chosen,
                               PolicyOptions options, const std::optional<StoreChoice>& store)
    : by_batch_(chosen.kind.by_batch), may_refuse_(chosen.may_refuse), input_(input) {
  for (const Shard& shard : input.linearizer.shards()) {
    row_bytes_.emplace_back(plan, shard, optimizer);
    options.tables.push_back({options.sentinel, shard.first_row});
    options.sentinel += shard.rows;
  }
  options.most_dense_lines = input.most_dense_lines;
  options.future = &input.future;
  if (input.is_cached()) policy_ = chosen.make(options);
  if (input.is_cached() && store) lower_ = std::make_unique<LowerTiers>(input, *store, by_batch_);
}

void SimulatedCache::access(std::int64_t batch) {
  const Lookups& lookups = input_.lookups(batch);
  outcome_.start(lookups.ordinals.size());
  if (policy_) {
    policy_->access(lookups, input_.history, outcome_);
  } else if (input_.placement == Placement::host) {
    for (std::int32_t i = 0; i < std::ssize(lookups.ordinals); ++i)
      outcome_.add(i, Outcome::uncached);
  }

  counts_.assign(row_bytes_.size(), {});
  sample_starts_.assign(1, 0);
  Events events = outcome_.events();
  if (missed_samples_.size() < events.size()) missed_samples_.resize(events.size());
  for (std::size_t segment = 0; segment < lookups.ends.size(); ++segment) {
    const auto end =
        std::ranges::lower_bound(events, lookups.ends[segment], {}, &Outcome::Event::lookup);
    sample_starts_.push_back(sample_starts_.back());
    if (input_.linearizer.segments()[segment].shard >= 0)
      count_segment(lookups, segment, {events.begin(), end});
    events = {end, events.end()};
  }
  count_moves(outcome_.preloaded, &CacheCounts::rows_fetched);
  count_moves(outcome_.evicted, &CacheCounts::rows_written_back);
  for (std::size_t shard = 0; shard < counts_.size(); ++shard) {
    counts_[shard].bytes_to_gpu += counts_[shard].rows_fetched * row_bytes_[shard].weights;
    counts_[shard].bytes_to_host += counts_[shard].rows_written_back * row_bytes_[shard].weights;
  }
  if (lower_) count_tiers(lookups);
}

void SimulatedCache::count_tiers(const Lookups& lookups) {
  lower_->serve(lookups, outcome_);
  for (std::size_t shard = 0; ShardCounts & counts : counts_) {
    counts.tiers = lower_->events()[shard++];
    const std::int64_t hits = by_batch_ ? counts.distinct_lookups - counts.distinct_misses
                                        : counts.lookups - counts.misses;
    counts.tiers.lookups = hits + counts.tiers.misses;
  }
}

// The flags mix at random, so this counts by arithmetic.
void SimulatedCache::count_segment(const Lookups& lookups, std::size_t segment, Events events) {
  const History& history = input_.history;
  const std::int64_t start = segment == 0 ? 0 : lookups.ends[segment - 1];
  const std::int64_t end = lookups.ends[segment];
  const std::int32_t distinct = history.count_firsts(start, end);

  // By its flags, whether it is its row's first in the batch, and whether it is cold.
  constexpr std::uint32_t kFirst = 32;
  constexpr std::uint32_t kCold = 64;
  const std::array<std::uint32_t, 4> by_marks{kFirst | kCold, by_batch_ ? kCold : 0, kFirst, 0};
  std::array<std::int32_t, std::size_t{2} * kCold> tally{};
  for (const auto [lookup, flags] : events) ++tally[flags | by_marks[history.marks(lookup)]];

  CacheCounts counts;
  std::int64_t distinct_uncached = 0;
  for (std::uint32_t kind = 0; kind < tally.size(); ++kind) {
    if (tally[kind] == 0) continue;
    const auto with = [&](std::uint32_t flags) {
      return (kind & flags) == flags ? tally[kind] : 0;
    };
    counts.misses += with(Outcome::missed);
    counts.distinct_misses += with(Outcome::missed | kFirst);
    counts.cold_misses += with(Outcome::missed | kCold);
    counts.conflict_misses += with(Outcome::conflict);
    counts.locked_misses += with(Outcome::locked);
    counts.rows_fetched += with(Outcome::fetched);
    counts.uncached_lookups += with(Outcome::uncached);
    distinct_uncached += with(Outcome::uncached | kFirst);
  }
  counts.capacity_misses =
      counts.misses - counts.cold_misses - counts.conflict_misses - counts.locked_misses;
  if (policy_) {
    counts.lookups = end - start;
    counts.distinct_lookups = distinct;
  }
  // Forward reads an uncached row for each lookup. Backward reads and writes it once, and likewise
  // the element-wise state of every row.
  const int shard = input_.linearizer.segments()[segment].shard;
  const RowBytes& row = row_bytes_[shard];
  counts.bytes_to_host =
      distinct_uncached * row.weights + std::int64_t{distinct} * row.element_wise_state;
  counts.bytes_to_gpu = counts.bytes_to_host + counts.uncached_lookups * row.weights;
  counts_[shard] += counts;
  counts_[shard].all_lookups += end - start;
  counts_[shard].distinct_rows += distinct;
  counts_[shard].distinct_uncached += distinct_uncached;

  if (lookups.samples.empty()) return;
  std::size_t listed = sample_starts_.back();
  std::int32_t last = -1;
  for (const auto [lookup, flags] : events) {
    if ((flags & Outcome::missed) == 0) continue;
    const std::int32_t sample = missed_samples_[listed] = lookups.samples[lookup];
    listed += sample != std::exchange(last, sample) ? 1 : 0;
  }
  sample_starts_.back() = listed;
}

void SimulatedCache::count_moves(const std::vector<IdOrdinal>& ordinals,
                                 std::int64_t CacheCounts::*count) {
  if (counts_.size() == 1) {
    counts_.front().*count += std::ssize(ordinals);
    return;
  }
  for (const IdOrdinal ordinal : ordinals) counts_[input_.linearizer.shard_of(ordinal)].*count += 1;
}

}  // namespace embsim
