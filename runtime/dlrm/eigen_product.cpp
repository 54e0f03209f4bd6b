#include <Eigen/Core>

#include "runtime/dlrm/multiply.h"

// This is compiled for several instruction sets. So it may use no inline function from outside
// Eigen's namespace, of which the linker would keep just any one copy.

namespace embsim {
namespace {

using Rows = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

template <class Float>
auto mapped(const MatrixOf<Float>& matrix) {
  using Matrix = std::conditional_t<std::is_const_v<Float>, const Rows, Rows>;
  return Eigen::Map<Matrix, Eigen::Unaligned, Eigen::OuterStride<>>(
      matrix.data, matrix.rows, matrix.columns, Eigen::OuterStride<>(matrix.stride));
}

}  // namespace

void EMBSIM_PRODUCT(MatrixOf<const float> left, MatrixOf<const float> right, Transpose transpose,
                    MatrixOf<float> result) {
  if (transpose == Transpose::left) {
    mapped(result).noalias() = mapped(left).transpose() * mapped(right);
  } else if (transpose == Transpose::right) {
    mapped(result).noalias() = mapped(left) * mapped(right).transpose();
  } else {
    mapped(result).noalias() = mapped(left) * mapped(right);
  }
}

}  // namespace embsim
