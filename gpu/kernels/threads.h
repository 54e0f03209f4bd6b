#pragma once

#include <cstdint>

#include "gpu/faults.h"
#include "gpu/kernels/platform.h"

// The shape that every launch has, and what its threads do together.

namespace embsim::EMBSIM_GPU {

inline constexpr int kWarpLanes = 32;
inline constexpr int kBlockThreads = 256;
inline constexpr int kBlockWarps = kBlockThreads / kWarpLanes;
inline constexpr unsigned kWholeWarp = ~0U;

/// Allows a kernel 64 registers a thread. Left alone, ptxas spills to reach full occupancy.
#define EMBSIM_KERNEL __global__ void __launch_bounds__(kBlockThreads, 4)

__device__ inline int lane_in_warp() { return static_cast<int>(threadIdx.x % kWarpLanes); }

__device__ inline std::int64_t thread_in_grid() {
  return std::int64_t{blockIdx.x} * kBlockThreads + threadIdx.x;
}

/// Reads a word that other threads of the same launch may be changing. A plain load would race.
template <class T>
__device__ T load_volatile(const T* from) {
  return *static_cast<const volatile T*>(from);
}

/// Writes a word that other threads of the same launch may be reading.
template <class T>
__device__ void store_volatile(T* to, T value) {
  *static_cast<volatile T*>(to) = value;
}

/// The stream's fault word.
struct FaultLog {
  __device__ void note(Fault fault, std::int64_t position) const {
    atomicMin(word, fault_code(fault, position));
  }
  /// Whether an earlier kernel has noted a fault that has not been thrown yet.
  __device__ bool any() const { return load_volatile(word) != kNoFault; }

  FaultCode* word;
};

/// Gives every lane the sum of all lanes' `value`, in a fixed order. The whole warp calls.
template <class T>
__device__ T sum_over_warp(T value) {
  for (int distance = kWarpLanes / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(kWholeWarp, value, distance);
  }
  return value;
}

/// Gives each lane the sum of its own `value` and those of the lanes below. The whole warp calls.
template <class T>
__device__ T inclusive_sum_over_warp(T value) {
  for (int distance = 1; distance < kWarpLanes; distance *= 2) {
    const T below = __shfl_up_sync(kWholeWarp, value, distance);
    if (lane_in_warp() >= distance) value += below;
  }
  return value;
}

/// Adds every thread's `value` to `total`, with one atomic a block. The whole block must call.
__device__ inline void add_over_block(unsigned long long* total, unsigned value) {
  __shared__ unsigned of_warp[kBlockWarps];
  value = sum_over_warp(value);
  if (lane_in_warp() == 0) of_warp[threadIdx.x / kWarpLanes] = value;
  __syncthreads();
  if (threadIdx.x == 0) {
    unsigned long long sum = 0;
    for (const unsigned part : of_warp) sum += part;
    if (sum != 0) atomicAdd(total, sum);
  }
  __syncthreads();  // The next call writes `of_warp` again.
}

/// Adds to `total` the threads whose `condition` holds. The whole block must call.
__device__ inline void count_over_block(unsigned long long* total, bool condition) {
  const unsigned long long count = __syncthreads_count(condition);
  if (threadIdx.x == 0 && count != 0) atomicAdd(total, count);
}

}  // namespace embsim::EMBSIM_GPU
