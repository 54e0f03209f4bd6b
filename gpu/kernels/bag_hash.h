#pragma once

#include <cstdint>

#include "core/portable/element_math.h"

namespace embsim {

inline constexpr std::uint64_t kBagPositionStride = 0x9e3779b97f4a7c15ULL;

/// What one id adds to the hash of its bag. The hash is the sum of these terms modulo 2^64, so many
/// threads can work on one bag in any order.
EMBSIM_HOST_DEVICE constexpr std::uint64_t bag_hash_term(std::uint64_t id,
                                                         std::uint32_t weight_bits,
                                                         std::uint32_t position) {
  return fmix64(id + kBagPositionStride * (std::uint64_t{weight_bits} << 32 | (position + 1)));
}

}  // namespace embsim
