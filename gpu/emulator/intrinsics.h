#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "core/portable/half.h"
#include "gpu/emulator/scheduler.h"

// CUDA's device-side language, for a host compiler. Everything is in this namespace, as are the
// kernels when they are emulated, so one program can hold both builds of a kernel.

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static  // Blocks run one at a time.

namespace embsim::emulated {

struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};

using __half = Half;
using __nv_bfloat16 = BFloat16;

inline float __half2float(__half value) { return to_float(value); }
inline __half __float2half_rn(float value) { return to_half(value); }
inline __half __ushort_as_half(std::uint16_t bits) { return {bits}; }
inline std::uint16_t __half_as_ushort(__half value) { return value.bits; }
inline float __bfloat162float(__nv_bfloat16 value) { return to_float(value); }
inline __nv_bfloat16 __float2bfloat16_rn(float value) { return to_bfloat16(value); }
inline __nv_bfloat16 __ushort_as_bfloat16(std::uint16_t bits) { return {bits}; }
inline std::uint16_t __bfloat16_as_ushort(__nv_bfloat16 value) { return value.bits; }

inline int __popc(unsigned bits) { return std::popcount(bits); }
inline int __clz(unsigned bits) { return std::countl_zero(bits); }
inline int __ffs(unsigned bits) { return bits == 0 ? 0 : std::countr_zero(bits) + 1; }

template <class T>
T __ldg(const T* from) {
  return *from;
}

inline void __syncthreads(Site site = Site()) { block_barrier(false, site); }
inline int __syncthreads_count(bool vote, Site site = Site()) { return block_barrier(vote, site); }

inline void __syncwarp(unsigned mask = ~0U, Site site = Site()) {
  warp_op(WarpOp::sync, mask, 0, lane_id(), site);
}

inline unsigned __ballot_sync(unsigned mask, bool vote, Site site = Site()) {
  return static_cast<unsigned>(warp_op(WarpOp::ballot, mask, vote ? 1 : 0, lane_id(), site));
}
inline bool __any_sync(unsigned mask, bool vote, Site site = Site()) {
  return __ballot_sync(mask, vote, site) != 0;
}
inline bool __all_sync(unsigned mask, bool vote, Site site = Site()) {
  return __ballot_sync(mask, vote, site) == mask;
}

template <class T>
using BitsOf = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;

template <class T>
unsigned __match_any_sync(unsigned mask, T value, Site site = Site()) {
  const auto bits = std::bit_cast<BitsOf<T>>(value);
  return static_cast<unsigned>(warp_op(WarpOp::match, mask, bits, lane_id(), site));
}

template <class T>
T read_lane(unsigned mask, T value, int lane, Site site) {
  static_assert(std::is_arithmetic_v<T>, "CUDA shuffles numbers only");
  const auto bits = warp_op(WarpOp::shuffle, mask, std::bit_cast<BitsOf<T>>(value), lane, site);
  return std::bit_cast<T>(static_cast<BitsOf<T>>(bits));
}

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = warpSize, Site site = Site()) {
  return read_lane(mask, value, (lane_id() & -width) | (source & (width - 1)), site);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = warpSize, Site site = Site()) {
  const int lane = lane_id();
  return read_lane(mask, value, (lane ^ flip) > (lane | (width - 1)) ? lane : lane ^ flip, site);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, int delta, int width = warpSize, Site site = Site()) {
  const int lane = lane_id();
  return read_lane(mask, value, lane % width >= delta ? lane - delta : lane, site);
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, int delta, int width = warpSize, Site site = Site()) {
  const int lane = lane_id();
  return read_lane(mask, value, lane % width + delta < width ? lane + delta : lane, site);
}

// No fiber is interrupted, so plain code is atomic, and a fence has nothing to do.

inline void __threadfence() {}

template <class T>
T atomicExch(T* target, std::type_identity_t<T> value) {
  return std::exchange(*target, value);
}

template <class T>
T atomicCAS(T* target, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  return std::exchange(*target, *target == expected ? value : *target);
}

template <class T>
T atomicAdd(T* target, std::type_identity_t<T> value) {
  return std::exchange(*target, *target + value);
}

template <class T>
T atomicMin(T* target, std::type_identity_t<T> value) {
  return std::exchange(*target, std::min(*target, value));
}

template <class T>
T atomicMax(T* target, std::type_identity_t<T> value) {
  return std::exchange(*target, std::max(*target, value));
}

template <class T>
T atomicOr(T* target, std::type_identity_t<T> value) {
  return std::exchange(*target, *target | value);
}

}  // namespace embsim::emulated
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
