#pragma once

#include <cstdint>

#include "gpu/kernels/packs.h"

// A quad is four neighbouring columns of a row of floats, which one lane keeps in registers. Unlike
// a pack, a quad learns its row's type, width and alignment at run time, so that one kernel serves
// every table. A whole and aligned quad moves with one instruction.

namespace embsim::EMBSIM_GPU {

inline constexpr int kQuadColumns = 4;
using QuadValues = Floats<kQuadColumns>;

/// The columns of a quad: those from `first` on, of a row that may end before or among them.
struct QuadColumns {
  __device__ static QuadColumns of(int quad, int dim) {
    return {quad * kQuadColumns, dim - quad * kQuadColumns};
  }

  __device__ bool has(int c) const { return c < left; }

  template <class Element>
  __device__ bool is_one_word(const Element* at) const {
    return left >= kQuadColumns &&
           reinterpret_cast<std::uintptr_t>(at) % (kQuadColumns * sizeof(Element)) == 0;
  }

  int first;
  int left;  ///< The columns from `first` to the row's end, which is 0 or less past that end.
};

/// Holds the bits as loaded, so that a load is not waited for until they are unpacked.
struct Quad {
  __device__ static Quad load(StoredRow row, QuadColumns columns) {
    return load(row.data, row.dtype, 0, columns);
  }

  /// Loads from the row that starts at element `start` of an array. Columns past its end read as 0.
  __device__ static Quad load(const void* array, DType dtype, std::int64_t start,
                              QuadColumns columns) {
    const std::int64_t first = start + columns.first;
    if (dtype == DType::fp32) {
      const auto* from = static_cast<const std::uint32_t*>(array) + first;
      if (columns.is_one_word(from)) return {*reinterpret_cast<const uint4*>(from)};
      uint4 bits{};
      if (columns.has(0)) bits.x = from[0];
      if (columns.has(1)) bits.y = from[1];
      if (columns.has(2)) bits.z = from[2];
      if (columns.has(3)) bits.w = from[3];
      return {bits};
    }
    const auto* from = static_cast<const std::uint16_t*>(array) + first;
    if (columns.is_one_word(from)) {
      const uint2 pairs = *reinterpret_cast<const uint2*>(from);
      return {{pairs.x, pairs.y, 0, 0}};
    }
    const auto at = [=](int c) { return columns.has(c) ? unsigned{from[c]} : 0U; };
    return {{at(0) | at(1) << 16, at(2) | at(3) << 16, 0, 0}};
  }

  __device__ QuadValues unpack(DType dtype) const {
    if (dtype == DType::fp32) return widen_all<float, kQuadColumns>(&bits);
    return dtype == DType::fp16 ? widen_all<Half, kQuadColumns>(&bits)
                                : widen_all<BFloat16, kQuadColumns>(&bits);
  }

  uint4 bits;
};

/// Stores those of a quad's columns that the row has, rounding to nearest.
template <class Element>
__device__ void store_quad(Element* row, QuadColumns columns, const QuadValues& quad) {
  Element* to = row + columns.first;
  Element narrowed[kQuadColumns];
#pragma unroll
  for (int c = 0; c < kQuadColumns; ++c) narrowed[c] = narrow<Element>(quad.values[c]);
  if (columns.is_one_word(to)) return store_word(to, narrowed);
#pragma unroll
  for (int c = 0; c < kQuadColumns; ++c) {
    if (columns.has(c)) to[c] = narrowed[c];
  }
}

__device__ inline void store_quad(StoredRow row, QuadColumns columns, const QuadValues& quad) {
  if (row.dtype == DType::fp32) return store_quad(static_cast<float*>(row.data), columns, quad);
  if (row.dtype == DType::fp16) return store_quad(static_cast<Half*>(row.data), columns, quad);
  store_quad(static_cast<BFloat16*>(row.data), columns, quad);
}

}  // namespace embsim::EMBSIM_GPU
