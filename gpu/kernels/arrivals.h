#pragma once

#include "gpu/kernels/threads.h"

namespace embsim::EMBSIM_GPU {

/// Publishes this warp's stores. The last of the `expected` warps then sees those of all.
/// The whole warp calls.
__device__ inline bool arrives_last(int* counter, int expected) {
  bool last = false;
  __syncwarp();
  if (lane_in_warp() == 0) {
    __threadfence();
    last = atomicAdd(counter, 1) == expected - 1;
    __threadfence();
  }
  __syncwarp();
  return __any_sync(kWholeWarp, last);
}

}  // namespace embsim::EMBSIM_GPU
