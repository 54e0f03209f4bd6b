#pragma once

#include <cstdint>

#include "embsim/fields.h"

namespace embsim {

/// Where a quantised row keeps its scale and bias. An element is `code * scale + bias`.
enum class RowLayout : std::uint8_t {
  tbe,    ///< Two fp16 before the codes, as FBGEMM's inference module has them.
  fused,  ///< After the codes, as FBGEMM's "fused rowwise" operators write them: fp32 for 8 bits.
};

/// Codes are unsigned, and earlier columns lie in a byte's lower bits.
struct RowFormat {
  int bits = 8;  ///< 8, 4 or 2; or 16 for fp16, which has no scale or bias.
  RowLayout layout = RowLayout::tbe;
  int row_alignment = 1;  ///< Rows are padded to a multiple of this. FBGEMM has 16 on a GPU.

  constexpr int row_bytes(int dim) const {
    const int header = bits == 16 ? 0 : bits == 8 && layout == RowLayout::fused ? 8 : 4;
    return ((dim * bits + 7) / 8 + header + row_alignment - 1) / row_alignment * row_alignment;
  }
  bool operator==(const RowFormat&) const = default;
};
Fields fields_of(RowFormat& format);

}  // namespace embsim
