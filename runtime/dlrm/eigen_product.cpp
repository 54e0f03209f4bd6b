#include <Eigen/Core>

#include "runtime/dlrm/multiply.h"

// This is compiled for several instruction sets. So it may use no inline function from outside
// Eigen's namespace, of which the linker would keep just any one copy.

namespace embsim {
namespace {

using Rows = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

template <class Matrix, class Float>
auto mapped(const MatrixOf<Float>& matrix) {
  return Eigen::Map<Matrix, Eigen::Unaligned, Eigen::OuterStride<>>(
      matrix.data, matrix.rows, matrix.columns, Eigen::OuterStride<>(matrix.stride));
}

}  // namespace

void EMBSIM_PRODUCT(const Product& product) {
  const auto left = mapped<const Rows>(product.left);
  const auto right = mapped<const Rows>(product.right);
  auto result = mapped<Rows>(product.result);
  if (product.transpose == Transpose::left) {
    result.noalias() = left.transpose() * right;
  } else if (product.transpose == Transpose::right) {
    result.noalias() = left * right.transpose();
  } else {
    result.noalias() = left * right;
  }
}

}  // namespace embsim
