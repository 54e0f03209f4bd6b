// A block computes a tile of 64 by 64 elements of the product, and each of its threads keeps 4 by 4
// of those in registers. The block walks along the inner dimension, 16 columns of the left matrix
// and 16 rows of the right one at a time, which it stages in shared memory. Like a library's GEMM,
// the kernel occupies every multiprocessor with arithmetic. It does not use tensor cores.

#include "gpu/matrix_product.h"

#include "gpu/kernels/stream.h"

namespace embsim::EMBSIM_GPU {
namespace {

constexpr int kDepth = 16;
constexpr int kOwn = 4;
constexpr int kThreadsAcross = kMatrixTile / kOwn;
static_assert(kThreadsAcross * kThreadsAcross == kBlockThreads);

EMBSIM_KERNEL multiply_kernel(std::int64_t side, const float* left, const float* right,
                              float* product) {
  __shared__ float left_tile[kMatrixTile][kDepth];
  __shared__ float right_tile[kDepth][kMatrixTile];
  const std::int64_t tiles_across = side / kMatrixTile;
  const std::int64_t first_row = blockIdx.x / tiles_across * kMatrixTile;
  const std::int64_t first_column = blockIdx.x % tiles_across * kMatrixTile;
  const int thread = static_cast<int>(threadIdx.x);
  const int own_row = thread / kThreadsAcross * kOwn;
  const int own_column = thread % kThreadsAcross * kOwn;

  float sums[kOwn][kOwn] = {};
  for (std::int64_t inner = 0; inner < side; inner += kDepth) {
#pragma unroll 1
    for (int e = thread; e < kMatrixTile * kDepth; e += kBlockThreads) {
      left_tile[e / kDepth][e % kDepth] =
          left[(first_row + e / kDepth) * side + inner + e % kDepth];
      right_tile[e / kMatrixTile][e % kMatrixTile] =
          right[(inner + e / kMatrixTile) * side + first_column + e % kMatrixTile];
    }
    __syncthreads();
#pragma unroll 2
    for (int k = 0; k < kDepth; ++k) {
      for (int i = 0; i < kOwn; ++i) {
        for (int j = 0; j < kOwn; ++j)
          sums[i][j] += left_tile[own_row + i][k] * right_tile[k][own_column + j];
      }
    }
    __syncthreads();
  }
  for (int i = 0; i < kOwn; ++i) {
    for (int j = 0; j < kOwn; ++j)
      product[(first_row + own_row + i) * side + first_column + own_column + j] = sums[i][j];
  }
}

}  // namespace

void multiply(Stream& stream, const MatrixProduct& args) {
  const std::int64_t side = args.side;
  const std::int64_t size = side * side;
  if (side % kMatrixTile != 0 || args.left.size() != size || args.right.size() != size ||
      args.product.size() != size) {
    throw Error("multiply", "the matrices are not squares of whole tiles",
                "give each a side that is a multiple of 64");
  }
  static_cast<GpuStream&>(stream).launch("multiply", multiply_kernel,
                                         size / kMatrixTile / kMatrixTile, side, args.left.data(),
                                         args.right.data(), args.product.data());
}

}  // namespace embsim::EMBSIM_GPU
