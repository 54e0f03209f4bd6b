#include "sim/sizing/cache_footprints.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/base/ratio.h"
#include "core/base/threads.h"

namespace embsim {
namespace {

/// How many lines an LRU cache needs for each of a policy's own, to miss as often.
Guesses<double> lru_lines_for(const PolicyKind& kind) {
  if (kind.eviction == PolicyKind::Eviction::lru) return {{1, 1, 1}};
  const bool sees_ahead = kind.lookahead != PolicyKind::Lookahead::present;
  return {{sees_ahead ? std::numeric_limits<double>::infinity() : 2.5, 1, sees_ahead ? 1 : 0.6}};
}

}  // namespace

CacheFootprints::CacheFootprints(const Linearizer& linearizer) : linearizer_(linearizer) {
  for (const Shard& shard : linearizer.shards()) counters_.emplace_back(shard.rows);
}

void CacheFootprints::add_batch(const BucketizedBatch& batch, int threads) {
  run_tasks(std::ssize(counters_), threads, [&](std::int64_t shard) {
    for (const Linearizer::Segment& segment : linearizer_.segments()) {
      if (segment.shard == shard)
        counters_[shard].add(batch.part(segment.feature, segment.part).rows);
    }
    counters_[shard].end_batch();
  });
}

void CacheFootprints::finish(int threads) {
  footprints_.resize(counters_.size());
  run_tasks(std::ssize(counters_), threads,
            [&](std::int64_t shard) { footprints_[shard] = counters_[shard].finish(); });
  counters_.clear();
}

std::vector<const Footprint*> CacheFootprints::shards() const {
  std::vector<const Footprint*> shards;
  shards.reserve(footprints_.size());
  for (const Footprint& footprint : footprints_) shards.push_back(&footprint);
  return shards;
}

double CacheFootprints::batches_to_use(double rows) const {
  return embsim::batches_to_use(shards(), rows);
}

std::vector<Guesses<double>> CacheFootprints::steady_misses(const PolicyKind& kind,
                                                            const CachePolicy& policy) const {
  const auto ways = static_cast<int>(policy.sets() > 1 ? policy.rows() / policy.sets() : 0);
  const double held = std::min(1.0, ratio(policy.rows(), linearizer_.sentinel()));
  std::vector<Guesses<double>> by_shard(footprints_.size());
  for (const Guess guess : kGuesses) {
    // The more of the rows a cache holds, the less a bad policy can lose.
    const double lines =
        std::max(lru_lines_for(kind)[guess], held) * static_cast<double>(policy.rows());
    for (std::size_t s = 0;
         const double misses : embsim::steady_misses(shards(), lines, ways, guess, kind.by_batch))
      by_shard[s++][guess] = misses;
  }
  for (Guesses<double>& misses : by_shard) misses = in_order(misses);
  return by_shard;
}

// DRAM and the cache together act as one LRU cache of the distinct rows that they hold. A row
// enters DRAM when it is fetched and again when it is written back, so a small DRAM spends half of
// its room on copies of the cache's rows, and a large one has a copy of nearly all of them. A row
// mostly outlasts its copy until DRAM is about 1.55 times the size of the cache. That step's place
// and steepness are fitted to replays of Zipf ids.
SteadyDram CacheFootprints::steady_dram(std::int64_t cache_rows, std::int64_t dram_rows) const {
  const auto cache = static_cast<double>(cache_rows);
  const auto dram = static_cast<double>(dram_rows);
  SteadyDram steady{std::vector<Guesses<double>>(footprints_.size())};
  if (dram_rows >= linearizer_.sentinel()) return steady;
  const Guesses<double> held{
      {cache + dram, std::max(dram, cache + dram / 2), std::max(dram, cache)}};
  for (const Guess guess : kGuesses) {
    for (std::size_t s = 0;
         const double misses : embsim::steady_misses(shards(), held[guess], /*ways=*/0, guess))
      steady.misses[s++][guess] = misses;
  }
  for (Guesses<double>& misses : steady.misses) misses = in_order(misses);
  steady.rewritten_share = 1 / (1 + std::pow(dram / (1.55 * cache), 6));
  return steady;
}

}  // namespace embsim
