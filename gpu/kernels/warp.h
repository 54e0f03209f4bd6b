#pragma once

#include <cstdint>

#include "gpu/kernels/threads.h"

namespace embsim::EMBSIM_GPU {

/// A warp as the team that works on one row in core/portable/. Lane k has the columns k, k + 32 and
/// so on.
struct Warp {
  template <class Visit>
  __device__ void each(const Visit& visit) const {
    for (int c = lane_in_warp(); c < dim; c += kWarpLanes) visit(c);
  }

  template <class Value>
  __device__ float sum(const Value& value) const {
    float total = 0;
    each([&](int c) { total += value(c); });
    return sum_over_warp(total);
  }

  template <class T>
  __device__ static void set(T* target, T value) {
    __syncwarp();
    if (lane_in_warp() == 0) *target = value;
  }

  /// Copies an even number of bytes, with the widest words that the addresses allow.
  __device__ static void copy(const void* from, void* to, int bytes) {
    const auto low_bits =
        reinterpret_cast<std::uintptr_t>(from) | reinterpret_cast<std::uintptr_t>(to) | bytes;
    if (low_bits % sizeof(uint4) == 0) return copy_as<uint4>(from, to, bytes);
    copy_as<std::uint16_t>(from, to, bytes);
  }

  int dim = 0;

 private:
  template <class Word>
  __device__ static void copy_as(const void* from, void* to, int bytes) {
    Warp{bytes / static_cast<int>(sizeof(Word))}.each(
        [=](int at) { static_cast<Word*>(to)[at] = static_cast<const Word*>(from)[at]; });
  }
};

}  // namespace embsim::EMBSIM_GPU
