#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "core/ops/preconditions.h"
#include "core/portable/row_coding.h"

namespace embsim::portable {

/// The step that quantises one row, with FBGEMM's order of fp32 operations. It returns whether the
/// row fits its format.
class QuantizeRow {
 public:
  static constexpr Fault kFault = Fault::unquantizable_row;

  QuantizeRow(const TableView& rows, const RowFormat& format, std::uint8_t* out)
      : rows_(rows.weights.data()),
        out_(out),
        coding_(format, rows.dim),
        dim_(rows.dim),
        stride_(format.row_bytes(rows.dim)),
        dtype_(rows.weights.dtype()) {}

  EMBSIM_HOST_DEVICE bool operator()(Row row) const {
    std::uint8_t* out = out_ + row * stride_;
    float low = at(row, 0);
    float high = low;
    bool finite = true;
    for (int c = 0; c < dim_; ++c) {
      const float value = at(row, c);
      low = value < low ? value : low;
      high = value > high ? value : high;
      finite = finite && fabsf(value) < INFINITY;
    }
    if (!finite) return false;
    if (coding_.bits == 16) {
      for (int c = 0; c < dim_; ++c) write(out + c * sizeof(Half), to_half(at(row, c)));
      return fits_half(low) && fits_half(high);
    }

    const Steps steps = coding_.bits == 8 ? byte_steps(low, high) : narrow_steps(low, high);
    const auto largest = static_cast<float>((1 << coding_.bits) - 1);
    for (int c = 0; c < dim_; ++c) {
      const float code = rintf((at(row, c) - steps.bias) * steps.inverse);
      const auto clamped = static_cast<unsigned>(code > 0 ? (code < largest ? code : largest) : 0);
      out[coding_.codes_at + c * coding_.bits / 8] |= clamped << c * coding_.bits % 8;
    }
    std::uint8_t* header = out + coding_.header_at;
    if (coding_.wide_header) {
      write(header, ScaleAndBias{steps.scale, steps.bias});
      return steps.scale < INFINITY;
    }
    write(header, to_half(steps.scale));
    write(header + 2, to_half(steps.bias));
    return fits_half(steps.scale) && fits_half(steps.bias);
  }

  static Error error(Row row) { return error_for(kFault, row); }

 private:
  struct Steps {
    float scale;
    float bias;
    float inverse;
  };

  EMBSIM_HOST_DEVICE static Steps byte_steps(float low, float high) {
    return {(high - low) / 255, low, 255 / (high - low + 1e-8F)};
  }

  /// The codes are chosen for the scale and bias as they are stored.
  EMBSIM_HOST_DEVICE Steps narrow_steps(float low, float high) const {
    const float bias = to_float(to_half(low));
    const float scale =
        to_float(to_half((high - bias) / static_cast<float>((1 << coding_.bits) - 1)));
    return scale == 0 ? Steps{1, bias, 1} : Steps{scale, bias, 1 / scale};
  }

  EMBSIM_HOST_DEVICE static bool fits_half(float value) { return fabsf(value) < 65520; }

  EMBSIM_HOST_DEVICE float at(Row row, int column) const {
    return load_element(rows_, dtype_, row * dim_ + column);
  }

  template <class T>
  EMBSIM_HOST_DEVICE static void write(std::uint8_t* to, T value) {
    memcpy(to, &value, sizeof(value));
  }

  const void* rows_;
  std::uint8_t* out_;
  RowCoding coding_;
  int dim_;
  int stride_;
  DType dtype_;
};

template <class Launcher>
void quantize_rows(Stream& stream, const TableView& rows, const RowFormat& format,
                   View<std::uint8_t> out) {
  stream.fill(out, 0);
  static_cast<Launcher&>(stream).require(rows.rows(), QuantizeRow(rows, format, out.data()));
}

}  // namespace embsim::portable
