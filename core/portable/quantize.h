#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "core/portable/row_coding.h"

namespace embsim::portable {

/// Whether a value stays finite when it is rounded to fp16.
EMBSIM_HOST_DEVICE inline bool fits_half(float value) { return fabsf(value) < 65520; }

/// Writes a value at any address.
template <class T>
EMBSIM_HOST_DEVICE void write_unaligned(std::uint8_t* to, T value) {
  memcpy(to, &value, sizeof(value));
}

/// Chooses the codes of one row of 8, 4 or 2 bits, with FBGEMM's order of fp32 operations.
class RowQuantizer {
 public:
  /// The row's least value is `low`, and its greatest is `high`.
  EMBSIM_HOST_DEVICE RowQuantizer(int bits, float low, float high)
      : largest_(static_cast<float>((1 << bits) - 1)) {
    if (bits == 8) {
      steps_ = {(high - low) / largest_, low};
      inverse_ = largest_ / (high - low + 1e-8F);
      return;
    }
    // Narrow codes are chosen for the scale and bias as they are stored.
    const float bias = to_float(to_half(low));
    const float scale = to_float(to_half((high - bias) / largest_));
    steps_ = {scale == 0 ? 1 : scale, bias};
    inverse_ = 1 / steps_.scale;
  }

  EMBSIM_HOST_DEVICE unsigned code_of(float value) const {
    const float code = rintf((value - steps_.bias) * inverse_);
    return static_cast<unsigned>(code > 0 ? (code < largest_ ? code : largest_) : 0);
  }

  /// Writes the scale and bias into a row, and returns whether they fit its format.
  EMBSIM_HOST_DEVICE bool write_header(const RowCoding& coding, std::uint8_t* row) const {
    std::uint8_t* header = row + coding.header_at;
    if (coding.wide_header) {
      write_unaligned(header, steps_);
      return steps_.scale < INFINITY;
    }
    write_unaligned(header, to_half(steps_.scale));
    write_unaligned(header + 2, to_half(steps_.bias));
    return fits_half(steps_.scale) && fits_half(steps_.bias);
  }

 private:
  float largest_;
  ScaleAndBias steps_{};
  float inverse_ = 0;
};

}  // namespace embsim::portable
