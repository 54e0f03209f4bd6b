#pragma once

#include "gpu/kernels/cache_directory.h"

// Work on sets of 32 ways, which a warp does with a lane for each way.

namespace embsim::EMBSIM_GPU {

static_assert(kCacheWays == kWarpLanes);

/// The tags of two neighbouring ways, which one lane reads with one 16-byte load.
struct alignas(16) TagPair {
  LinearId even, odd;
};

/// The line of this lane's id, if it is a real one and is cached. The whole warp calls. Each half
/// of the warp reads its lanes' sets in turn, with one load for a set and four sets in flight.
__device__ inline CacheLine find_line(const Lines& lines, LinearId id) {
  constexpr int kHalf = kWarpLanes / 2;
  constexpr int kInFlight = 4;
  const int pair = lane_in_warp() % kHalf;
  const int first_lane = lane_in_warp() - pair;
  const bool real = in_range(id, lines.sentinel);
  const CacheLine first_line = real ? lines.set_of(id) * kCacheWays : kNotCached;
  const unsigned asking = __ballot_sync(kWholeWarp, real);
  const unsigned turns = asking | asking >> kHalf;

  unsigned evens = 0, odds = 0;
  for (int turn = 0; turn < kHalf; turn += kInFlight) {
    if ((turns >> turn & ((1U << kInFlight) - 1)) == 0) continue;
    TagPair tags[kInFlight];
#pragma unroll
    for (int p = 0; p < kInFlight; ++p) {
      const CacheLine theirs = __shfl_sync(kWholeWarp, first_line, turn + p, kHalf);
      tags[p] = {};
      if (theirs != kNotCached)
        tags[p] = reinterpret_cast<const TagPair*>(lines.tags + theirs)[pair];
    }
#pragma unroll
    for (int p = 0; p < kInFlight; ++p) {
      const LinearId wanted = __shfl_sync(kWholeWarp, id, turn + p, kHalf);
      const unsigned even = __ballot_sync(kWholeWarp, tags[p].even == wanted);
      const unsigned odd = __ballot_sync(kWholeWarp, tags[p].odd == wanted);
      if (pair != turn + p) continue;
      evens = even >> first_lane;
      odds = odd >> first_lane;
    }
  }
  const int found = __ffs((evens | odds) & ((1U << kHalf) - 1)) - 1;
  return real && found >= 0 ? first_line + 2 * found + static_cast<int>(odds >> found & 1)
                            : kNotCached;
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

}  // namespace embsim::EMBSIM_GPU
