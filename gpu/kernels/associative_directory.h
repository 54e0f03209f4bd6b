#pragma once

#include <cstring>
#include <limits>

#include "gpu/kernels/arrivals.h"
#include "gpu/kernels/cache_misses.h"
#include "gpu/kernels/cache_sets.h"

// The populate of a cache with 32 ways, in which a set's k-th best miss may take its k-th cheapest
// line. A thread takes one lookup to probe. The misses are then grouped by set, and a warp sorts a
// chunk of 32 of them. A set with several chunks holds a tournament: of two warps, the one that
// finishes second keeps the best 32 of both, and goes on to the next round. No warp waits, and the
// winners do not depend on who was second. The last warp replaces the lines, with a lane a way.
//
// A policy has these members:
//
//   use(lookup, line)           notes a lookup, and the line that its probe found, if any
//   Candidate                   a miss with its `id`, which is less than the misses that it beats
//   candidate(id)               also for `kNoMiss`, which must lose to every real id
//   cost(lines, line)           the cheapest line goes first
//   claim(line, cost, miss)     whether the miss takes this line; if so, the line counts as used

namespace embsim::EMBSIM_GPU {

/// The id of a lane that has no miss.
inline constexpr LinearId kNoMiss = std::numeric_limits<LinearId>::max();
inline constexpr int kChunksPerWarp = 4;

template <class Policy>
EMBSIM_KERNEL probe_sets(const Lines lines, const Lookups lookups, const Misses misses,
                         const Policy policy) {
  const Lookup lookup = lookups.take(lines);
  const CacheLine line = find_line(lines, lookup.probes() ? lookup.id : lines.sentinel);
  policy.use(lookup, line);
  misses.add(lines, lookup.id, lookup.probes() && line == kNotCached);
  lookups.record(lines, lookup, line);
}

/// One stage of a bitonic network: of the lanes k and k ^ mask, the lower gets the better miss.
template <class Candidate>
__device__ Candidate order_pair(const Candidate& mine, int mask) {
  std::int64_t words[sizeof(Candidate) / sizeof(std::int64_t)];
  memcpy(words, &mine, sizeof(mine));
#pragma unroll
  for (std::int64_t& word : words) word = __shfl_xor_sync(kWholeWarp, word, mask);
  Candidate theirs;
  memcpy(&theirs, words, sizeof(theirs));
  const bool is_lower = lane_in_warp() < (lane_in_warp() ^ mask);
  return (theirs < mine) == is_lower ? theirs : mine;
}

/// Sorts the misses of the first `count` lanes. The other lanes hold none.
template <class Candidate>
__device__ Candidate sort_misses(Candidate miss, int count) {
#pragma unroll
  for (int span = 2; span <= kWarpLanes; span *= 2) {
    if (span / 2 >= count) break;
    miss = order_pair(miss, span - 1);
#pragma unroll
    for (int mask = span / 4; mask > 0; mask /= 2) miss = order_pair(miss, mask);
  }
  return miss;
}

/// Gives the best 32 of two sorted lists in order. `reversed` has its best miss in the last lane.
template <class Candidate>
__device__ Candidate merge_misses(const Candidate& sorted, const Candidate& reversed) {
  Candidate miss = reversed < sorted ? reversed : sorted;
#pragma unroll
  for (int mask = kWarpLanes / 2; mask > 0; mask /= 2) miss = order_pair(miss, mask);
  return miss;
}

/// Plays a chunk's part in its set's tournament. Returns whether this warp ended it, and then lane
/// k has the set's k-th best miss in `best`. The winners of a run of chunks are kept in the first.
template <class Policy>
__device__ bool select_misses(const Misses& misses, const MissChunk& chunk, const Policy& policy,
                              typename Policy::Candidate& best) {
  LinearId* ids = misses.grouped + chunk.of_set.start;
  const std::int32_t count = chunk.of_set.count;
  const auto candidate_at = [&](std::int64_t turn) {
    return policy.candidate(turn < count ? load_volatile(ids + turn) : kNoMiss);
  };
  std::int64_t first = chunk.first_turn;
  best = sort_misses(candidate_at(first + lane_in_warp()), count - chunk.first_turn);
  for (std::int64_t span = kWarpLanes; span < count; span *= 2) {
    const std::int64_t rival = first ^ span;
    if (rival >= count) continue;
    if (best.id != kNoMiss) store_volatile(ids + first + lane_in_warp(), best.id);
    if (!arrives_last(misses.arrivals_at(chunk.of_set, first | span), 2)) return false;
    best = merge_misses(best, candidate_at(rival + (kWarpLanes - 1 - lane_in_warp())));
    first &= ~span;
  }
  return true;
}

/// Inserts the misses. A warp takes `kChunksPerWarp` chunks, one after another.
template <class Policy>
EMBSIM_KERNEL replace_lines(const Lines lines, const Misses misses, const Policy policy,
                            Insertion* insertions) {
  const std::int32_t chunks = misses.lengths->chunks;
  if (std::int64_t{blockIdx.x} * kBlockWarps * kChunksPerWarp >= chunks) return;
  const std::int64_t first = thread_in_grid() / kWarpLanes * kChunksPerWarp;
  unsigned inserted = 0;
#pragma unroll 1
  for (std::int64_t c = first; c < first + kChunksPerWarp && c < chunks; ++c) {
    const MissChunk chunk = misses.chunks[c];
    typename Policy::Candidate miss;
    if (!select_misses(misses, chunk, policy, miss)) continue;

    const CacheLine first_line = chunk.set * kCacheWays;
    const std::int64_t victim = sort_ways(policy.cost(lines, first_line + lane_in_warp()));
    const CacheLine line = first_line + static_cast<int>(victim % kCacheWays);
    __syncwarp();  // Each line is read by one lane and written by another.
    if (miss.id == kNoMiss || !policy.claim(line, victim / kCacheWays, miss)) continue;
    lines.tags[line] = miss.id;
    if (insertions != nullptr) insertions[chunk.of_set.start + lane_in_warp()] = {miss.id, line};
    ++inserted;
  }
  add_over_block(&lines.totals->inserted, inserted);
}

/// The base of the LRU and LFU directories.
class AssociativeDirectory : public GpuDirectory {
 public:
  AssociativeDirectory(Stream& stream, const CacheConfig& config)
      : GpuDirectory(stream, config), grouper_(stream, config.sets) {}

 protected:
  template <class Policy>
  void populate_by(GpuStream& stream, const Step& step, const Policy& policy) {
    const Misses misses = grouper_.begin(stream, step.lookups.count);
    stream.launch_threads("probe_sets", probe_sets<Policy>, step.lookups.count, step.lines,
                          step.lookups, misses, policy);
    MissGrouper::group(stream, misses);
    const auto warps = ceil_div<std::int64_t>(misses.most_chunks, kChunksPerWarp);
    stream.launch_threads("replace_lines", replace_lines<Policy>, warps * kWarpLanes, step.lines,
                          misses, policy, step.insertions);
  }

 private:
  MissGrouper grouper_;
};

}  // namespace embsim::EMBSIM_GPU
