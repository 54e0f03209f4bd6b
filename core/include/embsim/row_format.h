#pragma once

#include <cstdint>

#include "embsim/fields.h"

namespace embsim {

/// Where a quantised row keeps its scale and bias. An element is `code * scale + bias`.
enum class RowLayout : std::uint8_t {
  tbe,    ///< Two fp16 before the codes, as FBGEMM's inference module has them.
  fused,  ///< After the codes, as FBGEMM's "fused rowwise" operators write them: fp32 for 8 bits.
};

/// How a quantised row is stored. Codes are unsigned, and earlier columns lie in a byte's lower
/// bits.
struct RowFormat {
  int bits = 8;  ///< The bits of a code: 8, 4 or 2; or 16 for fp16, which has no scale or bias.
  RowLayout layout = RowLayout::tbe;
  /// Rows are padded to a multiple of so many bytes; 16 in FBGEMM on a GPU.
  int row_alignment = 1;

  /// The bytes of a row of width `dim`, with its scale, bias and padding.
  constexpr int row_bytes(int dim) const {
    const int header = bits == 16 ? 0 : bits == 8 && layout == RowLayout::fused ? 8 : 4;
    return ((dim * bits + 7) / 8 + header + row_alignment - 1) / row_alignment * row_alignment;
  }
  bool operator==(const RowFormat&) const = default;
};
Fields fields_of(RowFormat& format);

}  // namespace embsim
