#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "core/portable/element_math.h"
#include "embsim/types.h"

// Conversions to and from the 16-bit floats. Narrowing rounds to nearest, ties to even.

namespace embsim {

EMBSIM_HOST_DEVICE inline float to_float(BFloat16 value) {
  return std::bit_cast<float>(std::uint32_t{value.bits} << 16);
}

EMBSIM_HOST_DEVICE inline float to_float(Half value) {
  const std::uint32_t magnitude = value.bits & 0x7fffU;
  // Scaling rebiases the exponent and normalises subnormals in one exact step.
  const float result = magnitude < 0x7c00 ? std::bit_cast<float>(magnitude << 13) * 0x1p112F
                                          : std::bit_cast<float>(magnitude << 13 | 0x7f800000U);
  return (value.bits & 0x8000U) != 0 ? -result : result;
}

EMBSIM_HOST_DEVICE inline BFloat16 to_bfloat16(float value) {
  if (std::isnan(value)) return {0x7fff};
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return {static_cast<std::uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}

EMBSIM_HOST_DEVICE inline Half to_half(float value) {
  if (std::isnan(value)) return {0x7fff};
  const float magnitude = std::fabs(value);
  std::uint32_t result = 0x7c00;
  if (magnitude < 0x1p-14F) {
    // Floats near 0.5 are spaced like fp16's subnormals, so the addition does the rounding.
    result = std::bit_cast<std::uint32_t>(magnitude + 0.5F) - std::bit_cast<std::uint32_t>(0.5F);
  } else if (magnitude < 65520.0F) {
    const std::uint32_t bits = std::bit_cast<std::uint32_t>(magnitude) - (112U << 23);
    result = (bits + 0xfff + (bits >> 13 & 1)) >> 13;
  }
  return {static_cast<std::uint16_t>(std::signbit(value) ? result | 0x8000 : result)};
}

/// The nearest value that a float type holds.
EMBSIM_HOST_DEVICE inline float rounded_to(DType dtype, float value) {
  if (dtype == DType::fp16) return to_float(to_half(value));
  return dtype == DType::bf16 ? to_float(to_bfloat16(value)) : value;
}

/// One element of an array of any float type.
EMBSIM_HOST_DEVICE inline float load_element(const void* array, DType dtype, std::int64_t at) {
  if (dtype == DType::fp16) return to_float(static_cast<const Half*>(array)[at]);
  if (dtype == DType::bf16) return to_float(static_cast<const BFloat16*>(array)[at]);
  return static_cast<const float*>(array)[at];
}

/// Sets one element of an array of any float type, rounding to nearest.
EMBSIM_HOST_DEVICE inline void store_element(void* array, DType dtype, std::int64_t at,
                                             float value) {
  if (dtype == DType::fp16) {
    static_cast<Half*>(array)[at] = to_half(value);
  } else if (dtype == DType::bf16) {
    static_cast<BFloat16*>(array)[at] = to_bfloat16(value);
  } else {
    static_cast<float*>(array)[at] = value;
  }
}

}  // namespace embsim
