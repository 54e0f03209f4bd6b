#pragma once

#include "gpu/kernels/cache_directory.h"

// Work on sets of 32 ways, which a warp does with a lane for each way.

namespace embsim::EMBSIM_GPU {

static_assert(kCacheWays == kWarpLanes);

inline constexpr int kProbesInFlight = 4;

/// The line of this lane's id, if it is a real one and is cached. The whole warp calls, and reads
/// each lane's set in turn with one coalesced load.
__device__ inline CacheLine find_line(const Lines& lines, LinearId id) {
  const bool real = in_range(id, lines.sentinel);
  const CacheLine first_line = real ? lines.set_of(id) * kCacheWays : 0;
  const unsigned asking = __ballot_sync(kWholeWarp, real);
  unsigned matches = 0;
  for (int turn = 0; turn < kWarpLanes && asking >> turn != 0; turn += kProbesInFlight) {
    LinearId tags[kProbesInFlight];
#pragma unroll
    for (int p = 0; p < kProbesInFlight; ++p) {
      tags[p] = lines.tags[__shfl_sync(kWholeWarp, first_line, turn + p) + lane_in_warp()];
    }
#pragma unroll
    for (int p = 0; p < kProbesInFlight; ++p) {
      const LinearId wanted = __shfl_sync(kWholeWarp, id, turn + p);
      const unsigned ways = __ballot_sync(kWholeWarp, tags[p] == wanted);
      if (lane_in_warp() == turn + p) matches = ways;
    }
  }
  return real && matches != 0 ? first_line + __ffs(matches) - 1 : kNotCached;
}

/// One stage of FBGEMM's bitonic network, on entries of cost * 32 + way. Equal costs stay put.
__device__ inline std::int64_t exchange(std::int64_t mine, int mask) {
  const std::int64_t theirs = __shfl_xor_sync(kWholeWarp, mine, mask);
  const bool is_lower = lane_in_warp() < (lane_in_warp() ^ mask);
  const std::int64_t lower = is_lower ? mine : theirs;
  const std::int64_t upper = is_lower ? theirs : mine;
  return lower > (upper | (kCacheWays - 1)) ? theirs : mine;
}

/// Given way k's cost in lane k, returns to lane k the entry of the k-th cheapest way.
__device__ inline std::int64_t sort_ways(std::int64_t cost) {
  std::int64_t entry = cost * kCacheWays + lane_in_warp();
#pragma unroll
  for (int span = 2; span <= kCacheWays; span *= 2) {
    entry = exchange(entry, span - 1);
#pragma unroll
    for (int mask = span / 4; mask > 0; mask /= 2) entry = exchange(entry, mask);
  }
  return entry;
}

/// Inserts misses that are sorted by set. One thread looks at one miss, whose set is `set_at(i)`.
/// Each warp serves the sets whose misses start among its 32, one after another: lane k calls
/// `serve(first line, id)` with the set's k-th miss, or with -1 if the set has fewer, and gets the
/// line that this miss is to take, or `kNotCached`.
template <class SetAt, class Serve>
__device__ void serve_sets(const Lines& lines, const Distinct& distinct,
                           const std::int32_t* positions, const SetAt& set_at, const Serve& serve) {
  const std::int64_t i = thread_in_grid();
  if (set_at(i - threadIdx.x) == lines.sets) return;

  const std::int32_t my_set = i < distinct.capacity ? set_at(i) : lines.sets;
  const bool starts_set = my_set != lines.sets && (i == 0 || set_at(i - 1) != my_set);
  unsigned inserted = 0;
  for (unsigned left = __ballot_sync(kWholeWarp, starts_set); left != 0; left &= left - 1) {
    const int leader = __ffs(left) - 1;
    const std::int32_t set = __shfl_sync(kWholeWarp, my_set, leader);
    const std::int64_t miss = i + leader;
    const bool has_miss = miss < distinct.capacity && set_at(miss) == set;
    const LinearId id = has_miss ? distinct.ids[positions[miss]] : -1;
    const CacheLine line = serve(set * kCacheWays, id);
    if (line == kNotCached) continue;
    lines.tags[line] = id;
    if (lines.insertions != nullptr) lines.insertions[positions[miss]] = {id, line};
    ++inserted;
  }
  add_over_block(&lines.totals->inserted, inserted);
}

}  // namespace embsim::EMBSIM_GPU
