#include "sim/costs/cold_caches.h"

#include <algorithm>

#include "core/base/threads.h"

namespace embsim {
namespace {

/// Each miss that finds a line fetches a row, and in a full cache writes another back.
ShardLoad with_misses(ShardLoad load, double misses) {
  const double fetched = std::min(misses, load.counts.distinct()) - load.cache.uncached_rows;
  load.cache.fetched = load.cache.written_back = std::max(0.0, fetched);
  return load;
}

/// Each row that enters a full DRAM pushes another down to the SSD. A new row enters only when the
/// cache writes it back.
ShardLoad with_dram_misses(ShardLoad load, double misses, double rewritten_share) {
  load.cache.ssd_reads = misses;
  const StoreTraffic traffic = load.store_traffic();
  load.cache.ssd_writes = traffic.ssd_reads + traffic.new_rows +
                          rewritten_share * std::max(0.0, traffic.written_back - traffic.new_rows);
  return load;
}

}  // namespace

ColdCaches::ColdCaches(const std::deque<CacheInput>& inputs, int threads)
    : inputs_(inputs), threads_(threads), is_filled_(inputs.size()) {
  for (const CacheInput& input : inputs) {
    footprints_.push_back(std::make_unique<CacheFootprints>(input.linearizer));
    for (const Shard& shard : input.linearizer.shards()) waiting_.try_emplace(key_of(shard));
  }
}

void ColdCaches::note_filled(std::size_t cache, bool with_dram) {
  is_filled_[cache] = true;
  if (!footprints_[cache] || !with_dram) return;
  footprints_[cache].reset();
  for (const Shard& shard : inputs_[cache].linearizer.shards()) waiting_.erase(key_of(shard));
}

void ColdCaches::add_batch(const BucketizedBatch& batch) {
  if (waiting_.empty()) return;
  run_tasks(std::ssize(footprints_), threads_, [&](std::int64_t cache) {
    if (footprints_[cache]) footprints_[cache]->add_batch(batch, threads_);
  });
}

bool ColdCaches::put_aside(const Shard& shard, const ShardLoad& load) {
  const auto found = waiting_.find(key_of(shard));
  if (found != waiting_.end()) found->second.push_back(load);
  return found != waiting_.end();
}

void ColdCaches::add_steady_loads(const Hardware& hardware, const PolicyKind& kind,
                                  const std::function<Sizes(std::size_t cache)>& sizes_of,
                                  Loads& loads) {
  if (waiting_.empty()) return;
  run_tasks(std::ssize(footprints_), threads_, [&](std::int64_t cache) {
    if (footprints_[cache]) footprints_[cache]->finish(threads_);
  });
  for (const BatchLoad& batch : loads.batches)
    loads.guessed_ranks.push_back({{batch.ranks, batch.ranks, batch.ranks}});
  bool may_miss = false;
  for (std::size_t cache = 0; cache < inputs_.size(); ++cache) {
    if (!footprints_[cache]) continue;
    const auto [policy, dram_rows] = sizes_of(cache);
    const auto misses = footprints_[cache]->steady_misses(kind, policy);
    const SteadyDram dram = dram_rows ? footprints_[cache]->steady_dram(policy.rows(), *dram_rows)
                                      : SteadyDram{std::vector<Guesses<double>>(misses.size())};
    for (std::size_t s = 0; s < misses.size(); ++s) {
      may_miss |= (is_filled_[cache] ? dram.misses : misses)[s][Guess::high] > 0;
      const Shard& shard = inputs_[cache].linearizer.shards()[s];
      for (std::size_t b = 0; const ShardLoad& load : waiting_.at(key_of(shard))) {
        for (const Guess guess : kGuesses) {
          const ShardLoad steady =
              with_dram_misses(is_filled_[cache] ? load : with_misses(load, misses[s][guess]),
                               dram.misses[s][guess], dram.rewritten_share);
          RankLoad& rank = loads.guessed_ranks[b][guess][shard.rank];
          rank = rank + RankLoad::of(hardware, steady);
          if (guess == Guess::likely) loads.tiers.add(steady.store_traffic());
        }
        ++b;
      }
    }
  }
  loads = loads.at(Guess::likely);
  if (!may_miss) loads.guessed_ranks.clear();
}

}  // namespace embsim
