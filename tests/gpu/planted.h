#pragma once

#include <cstdint>
#include <vector>

#include "gpu/backends.h"
#include "gpu/kernels/stream.h"

// Small kernels, each with a switch that plants one classic bug. The emulator must pass them with
// the switch off and catch them with it on.

namespace embsim::emulated {

inline EMBSIM_KERNEL reverse_block(int* values, bool omit_barrier) {
  __shared__ int staged[kBlockThreads];
  staged[threadIdx.x] = values[thread_in_grid()];
  if (!omit_barrier) __syncthreads();
  values[thread_in_grid()] = staged[kBlockThreads - 1 - threadIdx.x];
}

inline EMBSIM_KERNEL sum_warp(int* values, bool leave_early) {
  if (leave_early && lane_in_warp() >= 24) return;
  int sum = values[thread_in_grid()];
  for (int distance = 16; distance > 0; distance /= 2)
    sum += __shfl_xor_sync(kWholeWarp, sum, distance);
  values[thread_in_grid()] = sum;
}

/// Runs a kernel on the numbers 0, 1, 2 and so on (or on zeros), and returns what it leaves.
inline std::vector<int> run_planted(void (*kernel)(int*, bool), bool bug, std::uint64_t seed = 0,
                                    bool zeros = false) {
  constexpr int kBlocks = 3;
  std::vector<int> values;
  for (int i = 0; i < kBlocks * kBlockThreads; ++i) values.push_back(zeros ? 0 : i);
  GpuStream stream(backend(), {.seed = seed});
  Buffer<int> buffer(backend());
  buffer.assign(stream, values);
  stream.launch("planted", kernel, kBlocks, buffer.data(), bug);
  return buffer.to_host(stream);
}

}  // namespace embsim::emulated
