#pragma once

#include <algorithm>
#include <bit>

#include "gpu/kernels/quads.h"
#include "gpu/kernels/threads.h"

namespace embsim::EMBSIM_GPU {

/// The threads that share one row, a quad each: a few lanes, a warp or several warps. This is the
/// team of core/portable/optimizers.h, whose arrays are each thread's own four registers. The teams
/// of a block have one size and run in step, so a team without a row takes part with `dim` 0.
struct RowTeam {
  static constexpr int kLeastSize = 4;
  static constexpr int kMostSize = kMaxDim / kQuadColumns;

  /// The size of the smallest team that covers a row of width `dim`.
  static int size_for(int dim) {
    const auto quads = static_cast<unsigned>(std::max(ceil_div(dim, kQuadColumns), kLeastSize));
    return static_cast<int>(std::bit_ceil(quads));
  }

  /// This thread's number within its team.
  __device__ int member() const { return static_cast<int>(threadIdx.x) & (size - 1); }
  __device__ QuadColumns columns() const { return QuadColumns::of(member(), dim); }
  /// The team's lanes within one warp, which is the width of its shuffles.
  __device__ int lanes() const { return size < kWarpLanes ? size : kWarpLanes; }

  template <class Visit>
  __device__ static void each(const Visit& visit) {
#pragma unroll
    for (int c = 0; c < kQuadColumns; ++c) visit(c);
  }

  template <class Value>
  __device__ float sum(const Value& value) const {
    float own = 0;
    each([&](int c) {
      if (columns().has(c)) own += value(c);
    });
    return sum_over_members(own);
  }

  __device__ static void set(float* target, float value) { *target = value; }

  /// Members past the row's end only add zeros, so the sum does not depend on the team's size.
  __device__ float sum_over_members(float value) const {
#pragma unroll
    for (int distance = kWarpLanes / 2; distance > 0; distance /= 2) {
      if (distance < size) value += __shfl_xor_sync(kWholeWarp, value, distance);
    }
    if (size <= kWarpLanes) return value;

    __shared__ float of_warp[kMostSize / kWarpLanes];
    if (lane_in_warp() == 0) of_warp[threadIdx.x / kWarpLanes] = value;
    __syncthreads();
    const float* of_team = of_warp + (threadIdx.x - member()) / kWarpLanes;
    float total = 0;
#pragma unroll 1
    for (int warp = 0; warp < size / kWarpLanes; ++warp) total += of_team[warp];
    __syncthreads();  // The next call writes `of_warp` again.
    return total;
  }

  int size;  ///< A power of two.
  int dim;
};

}  // namespace embsim::EMBSIM_GPU
