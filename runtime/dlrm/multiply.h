#pragma once

#include <cstdint>

namespace embsim {

/// Rows of floats, `stride` apart.
template <class Float>
struct MatrixOf {
  Float* data;
  std::int64_t rows, columns, stride = columns;
};

enum class Transpose : std::uint8_t { neither, left, right };

/// Overwrites `result` with the product, on the calling thread.
using Multiply = void(MatrixOf<const float> left, MatrixOf<const float> right, Transpose transpose,
                      MatrixOf<float> result);

/// Eigen's product, as it is compiled for each instruction set.
Multiply multiply_baseline, multiply_avx2, multiply_avx512;

}  // namespace embsim
