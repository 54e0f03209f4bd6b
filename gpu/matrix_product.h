#pragma once

#include "embsim/backend.h"

// A dense kernel for the two GPU backends, with which `pipeline` stands in for a model's layers.

namespace embsim {

/// The side of a matrix must be a multiple of this.
inline constexpr int kMatrixTile = 64;

/// The product of two square, row-major matrices in a GPU backend's memory.
struct MatrixProduct {
  int side;
  View<const float> left;
  View<const float> right;
  View<float> product;
};

namespace cuda {
void multiply(Stream& stream, const MatrixProduct& args);
}

namespace emulated {
void multiply(Stream& stream, const MatrixProduct& args);
}

/// Queues the product on a stream of either GPU backend.
inline void multiply(Stream& stream, const MatrixProduct& args) {
#ifdef EMBSIM_HAS_CUDA
  if (stream.backend().memory() == Memory::cuda) return cuda::multiply(stream, args);
#endif
  emulated::multiply(stream, args);
}

}  // namespace embsim
