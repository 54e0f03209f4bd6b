#pragma once

#include <algorithm>
#include <cstdint>

#include "core/portable/int_array.h"
#include "gpu/kernels/threads.h"

namespace embsim::EMBSIM_GPU {

/// Consecutive positions of a sorted array, such as all those that hold one key.
struct alignas(8) Run {
  std::int32_t first;
  std::int32_t count;
};

/// Counts the keys equal to `keys[from]` that lie beyond it, in a `direction` of 1 or -1. The lanes
/// test 32 places at once, whose spacing grows until they pass the run's end, and then shrinks. The
/// whole warp calls.
__device__ inline std::int64_t equal_keys_beyond(IntArray keys, std::int64_t from, int direction) {
  const std::int64_t key = keys[from];
  std::int64_t found = 0;
  for (std::int64_t spacing = 1; spacing > 0;) {
    const std::int64_t at = from + direction * (found + (lane_in_warp() + 1) * spacing);
    const int equal =
        __popc(__ballot_sync(kWholeWarp, in_range(at, keys.size()) && keys[at] == key));
    found += equal * spacing;
    spacing = equal == kWarpLanes ? spacing * kWarpLanes : spacing / kWarpLanes;
  }
  return found;
}

/// Gives each thread of the grid the run of equal keys that holds its own position. Ballots find
/// the ends that lie within a block, and two warps search for those outside. The whole block calls,
/// once, and its first thread must have a key.
__device__ inline Run run_of_thread(IntArray keys) {
  __shared__ unsigned starts_of_warp[kBlockWarps];
  __shared__ std::int64_t outer_first, outer_end;
  const int warp = static_cast<int>(threadIdx.x / kWarpLanes);
  const std::int64_t i = thread_in_grid();
  const std::int64_t block_first = i - threadIdx.x;
  const std::int64_t block_end = std::min(block_first + kBlockThreads, keys.size());

  const unsigned starts =
      __ballot_sync(kWholeWarp, i > block_first && i < block_end && keys[i - 1] != keys[i]);
  if (lane_in_warp() == 0) starts_of_warp[warp] = starts;
  if (warp == 0) {
    const std::int64_t before = equal_keys_beyond(keys, block_first, -1);
    if (lane_in_warp() == 0) outer_first = block_first - before;
  } else if (warp == 1) {
    const std::int64_t after = equal_keys_beyond(keys, block_end - 1, 1);
    if (lane_in_warp() == 0) outer_end = block_end + after;
  }
  __syncthreads();

  std::int64_t first = outer_first;
  std::int64_t end = outer_end;
  const unsigned up_to_lane = kWholeWarp >> (kWarpLanes - 1 - lane_in_warp());
#pragma unroll 1
  for (int other = 0; other < kBlockWarps; ++other) {
    const unsigned up_to_thread = other < warp ? kWholeWarp : other == warp ? up_to_lane : 0;
    const unsigned below = starts_of_warp[other] & up_to_thread;
    const unsigned above = starts_of_warp[other] & ~up_to_thread;
    const std::int64_t base = block_first + std::int64_t{other} * kWarpLanes;
    if (below != 0) first = base + kWarpLanes - 1 - __clz(below);
    if (above != 0) end = std::min(end, base + __ffs(above) - 1);
  }
  return {static_cast<std::int32_t>(first), static_cast<std::int32_t>(end - first)};
}

}  // namespace embsim::EMBSIM_GPU
