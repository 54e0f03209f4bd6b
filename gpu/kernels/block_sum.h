#pragma once

#include <cstdint>

#include "gpu/kernels/threads.h"

// Prefix sums over the threads of one block.

namespace embsim::EMBSIM_GPU {

/// Gives each thread the sum of the `value` of all lower threads. The whole block must call.
__device__ inline std::int32_t exclusive_sum_over_block(std::int32_t value) {
  __shared__ std::int32_t of_warp[kBlockWarps];
  const unsigned warp = threadIdx.x / kWarpLanes;
  std::int32_t sum = inclusive_sum_over_warp(value);
  if (lane_in_warp() == kWarpLanes - 1) of_warp[warp] = sum;
  __syncthreads();
#pragma unroll
  for (unsigned other = 0; other + 1 < kBlockWarps; ++other)
    sum += other < warp ? of_warp[other] : 0;
  __syncthreads();  // The next call writes `of_warp` again.
  return sum - value;
}

/// Extends a list by each thread's `amount` of entries, with one atomic a block, and gives each
/// thread the position of its first entry. The whole block must call.
__device__ inline std::int32_t reserve_over_block(std::int32_t* length, std::int32_t amount) {
  __shared__ std::int32_t first_of_block;
  const std::int32_t before = exclusive_sum_over_block(amount);
  if (threadIdx.x == kBlockThreads - 1) {
    first_of_block = before + amount == 0 ? 0 : atomicAdd(length, before + amount);
  }
  __syncthreads();
  return first_of_block + before;
}

}  // namespace embsim::EMBSIM_GPU
