#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "core/portable/element_math.h"
#include "embsim/types.h"

namespace embsim::portable {

/// The seed of one step's draws, and that of one row's within the step.
EMBSIM_HOST_DEVICE inline std::uint64_t step_key_of(std::uint64_t seed, std::int64_t step) {
  return fmix64(fmix64(seed) + step);
}
EMBSIM_HOST_DEVICE inline std::uint64_t row_key_of(std::uint64_t step_key, int table, Row row) {
  return fmix64(fmix64(step_key + table) + row);
}

/// Rounds one row's values up or down, so that they are right on average.
class StochasticRounding {
 public:
  EMBSIM_HOST_DEVICE StochasticRounding(DType stored, std::uint64_t step_key, int table, Row row)
      : StochasticRounding(stored, row_key_of(step_key, table, row)) {}
  EMBSIM_HOST_DEVICE StochasticRounding(DType stored, std::uint64_t row_key)
      : key_(row_key),
        epsilon_(stored == DType::fp16 ? 0x1p-10F : 0x1p-7F),
        least_normal_(stored == DType::fp16 ? 0x1p-14F : 0x1p-126F) {}

  /// The result is a value of the stored type, unless it overflows that.
  EMBSIM_HOST_DEVICE float operator()(float value, int column) const {
    std::uint32_t bits = 0;
    memcpy(&bits, &value, sizeof(bits));
    bits &= kExponent;
    float binade = 0;
    memcpy(&binade, &bits, sizeof(bits));

    const float spacing = (binade > least_normal_ ? binade : least_normal_) * epsilon_;
    const float steps = fabsf(value) / spacing;
    const float whole = floorf(steps);
    const float rounded = (whole + (draw(column) < steps - whole ? 1.0F : 0.0F)) * spacing;
    return bits == kExponent ? value : copysignf(rounded, value);
  }

 private:
  static constexpr std::uint32_t kExponent = 0x7f800000;

  /// In [0, 1), by MurmurHash3's 32-bit finaliser.
  EMBSIM_HOST_DEVICE float draw(int column) const {
    std::uint32_t x = static_cast<std::uint32_t>(key_) + column * 0x9e3779b9U;
    x = (x ^ (x >> 16)) * 0x85ebca6bU;
    x = (x ^ (x >> 13) ^ static_cast<std::uint32_t>(key_ >> 32)) * 0xc2b2ae35U;
    return static_cast<float>(static_cast<std::int32_t>((x ^ (x >> 16)) >> 8)) * 0x1p-24F;
  }

  std::uint64_t key_;
  float epsilon_;
  float least_normal_;
};

}  // namespace embsim::portable
