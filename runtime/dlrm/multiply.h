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

struct Product {
  MatrixOf<const float> left, right;
  Transpose transpose;
  MatrixOf<float> result;
};

// Each of these overwrites the result, with Eigen as compiled for one instruction set.
void multiply_baseline(const Product& product);
void multiply_avx2(const Product& product);
void multiply_avx512(const Product& product);

}  // namespace embsim
