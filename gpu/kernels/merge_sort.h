#pragma once

#include <cstdint>

#include "gpu/kernels/stream.h"

namespace embsim::EMBSIM_GPU {

/// A sort key of four words, of which the first is the most significant.
struct alignas(16) WideKey {
  __device__ bool operator<(const WideKey& other) const {
    return high() != other.high() ? high() < other.high() : low() < other.low();
  }
  __device__ std::uint64_t high() const { return std::uint64_t{first} << 32 | second; }
  __device__ std::uint64_t low() const { return std::uint64_t{third} << 32 | fourth; }

  std::uint32_t first, second, third, fourth;
};

/// Sorts keys in place with one kernel. There are from 1 to 2^30 of them. If `count` is not null,
/// it says in the device's memory how many to sort, and the keys beyond are not touched.
void merge_sort(GpuStream& stream, View<WideKey> keys, const std::int32_t* count = nullptr);

}  // namespace embsim::EMBSIM_GPU
