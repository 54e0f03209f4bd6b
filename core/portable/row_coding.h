#pragma once

#include <cstdint>
#include <cstring>

#include "core/portable/half.h"
#include "embsim/row_format.h"

namespace embsim {

struct ScaleAndBias {
  float scale;
  float bias;
};

/// Where the parts of a quantised row lie, for the tuned backends. Rows may start at any address.
struct RowCoding {
  RowCoding() = default;
  RowCoding(const RowFormat& format, int dim)
      : bits(format.bits),
        code_bytes(ceil_div(dim * bits, 8)),
        codes_at(format.layout == RowLayout::tbe && bits < 16 ? 4 : 0),
        header_at(format.layout == RowLayout::tbe ? 0 : code_bytes),
        wide_header(format.layout == RowLayout::fused && bits == 8) {}

  EMBSIM_HOST_DEVICE unsigned code(const std::uint8_t* row, int column) const {
    return row[codes_at + column * bits / 8] >> column * bits % 8 & ((1U << bits) - 1);
  }

  EMBSIM_HOST_DEVICE ScaleAndBias header(const std::uint8_t* row) const {
    return header_from(row + header_at);
  }

  /// Reads a header that starts at `bytes`, which need not lie in its row.
  EMBSIM_HOST_DEVICE ScaleAndBias header_from(const std::uint8_t* bytes) const {
    if (wide_header) return {read<float>(bytes), read<float>(bytes + 4)};
    return {to_float(read<Half>(bytes)), to_float(read<Half>(bytes + 2))};
  }

  bool operator==(const RowCoding&) const = default;

  int bits = 0;
  int code_bytes = 0;
  int codes_at = 0;
  int header_at = 0;
  bool wide_header = false;

 private:
  template <class T>
  EMBSIM_HOST_DEVICE static T read(const std::uint8_t* from) {
    T value;
    memcpy(&value, from, sizeof(value));
    return value;
  }
};

}  // namespace embsim
