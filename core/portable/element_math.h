#pragma once

#include <bit>
#include <cstdint>

// Arithmetic that the tuned backends share between host and device. `plain` uses none of it.

#ifdef __CUDACC__
#define EMBSIM_HOST_DEVICE __host__ __device__
#define EMBSIM_DEVICE __device__
#else
#define EMBSIM_HOST_DEVICE
#define EMBSIM_DEVICE
#endif

namespace embsim {

/// Divides, and rounds up.
template <class Int>
EMBSIM_HOST_DEVICE constexpr Int ceil_div(Int a, Int b) {
  return a / b + (a % b == 0 ? 0 : 1);
}

/// Whether 0 <= value < limit, in one comparison.
EMBSIM_HOST_DEVICE constexpr bool in_range(std::int64_t value, std::int64_t limit) {
  return static_cast<std::uint64_t>(value) < static_cast<std::uint64_t>(limit);
}

/// The bits that a sort must look at, if no key exceeds `largest`. At least 1.
constexpr int bits_for(std::uint64_t largest) {
  return static_cast<int>(std::bit_width(largest | 1));
}

inline constexpr std::uint64_t kFmix64First = 0xff51afd7ed558ccd;
inline constexpr std::uint64_t kFmix64Second = 0xc4ceb9fe1a85ec53;

/// MurmurHash3's finaliser, which FBGEMM uses to choose a cache set.
EMBSIM_HOST_DEVICE constexpr std::uint64_t fmix64(std::uint64_t x) {
  x = (x ^ (x >> 33)) * kFmix64First;
  x = (x ^ (x >> 33)) * kFmix64Second;
  return x ^ (x >> 33);
}

/// MurmurHash3's 32-bit finaliser.
EMBSIM_HOST_DEVICE constexpr std::uint32_t fmix32(std::uint32_t x) {
  x = (x ^ (x >> 16)) * 0x85ebca6bU;
  x = (x ^ (x >> 13)) * 0xc2b2ae35U;
  return x ^ (x >> 16);
}

/// The upper half of a 128-bit product.
EMBSIM_HOST_DEVICE inline std::uint64_t multiply_high(std::uint64_t a, std::uint64_t b) {
#ifdef __CUDA_ARCH__
  return __umul64hi(a, b);
#else
  return static_cast<std::uint64_t>(static_cast<__uint128_t>(a) * b >> 64);
#endif
}

/// Gives an id's cache set, fmix64(id) mod sets, without a division.
class SetHash {
 public:
  explicit SetHash(std::int64_t sets) : sets_(sets), reciprocal_(~std::uint64_t{0} / sets_) {}

  bool operator==(const SetHash&) const = default;

  EMBSIM_HOST_DEVICE std::int32_t operator()(std::int64_t id) const {
    return static_cast<std::int32_t>(wide(id));
  }

  /// The same hash, for any number of sets below 2^63.
  EMBSIM_HOST_DEVICE std::int64_t wide(std::int64_t id) const {
    // The estimated quotient is the true one or one less.
    const std::uint64_t hash = fmix64(id);
    const std::uint64_t rest = hash - multiply_high(hash, reciprocal_) * sets_;
    const std::uint64_t less = rest - sets_;  // Taking the smaller compiles without a branch.
    return static_cast<std::int64_t>(less < rest ? less : rest);
  }

 private:
  std::uint64_t sets_;
  std::uint64_t reciprocal_;
};

}  // namespace embsim
