#pragma once

#include <algorithm>
#include <cstdint>

#include "gpu/kernels/jagged.h"

// The thread layout of the kernels that treat each index of a batch by its feature alone. A block
// takes a run of 1,024 indices, interleaved over its threads. Their loads are in flight while the
// block works out which features the run belongs to.

namespace embsim::EMBSIM_GPU {

inline constexpr int kIndicesPerThread = 4;
inline constexpr int kIndicesPerBlock = kIndicesPerThread * kBlockThreads;

/// The blocks that cover a batch's indices, and also its offsets, which the same kernels check.
inline std::int64_t blocks_for_indices(const Jagged& batch) {
  return ceil_div<std::int64_t>(std::max(batch.indices.size(), batch.offsets.size()),
                                kIndicesPerBlock);
}

/// Calls `visit(i, index, feature)` for each of this thread's indices. The offsets place index i at
/// `base_offset + i`. The whole block must call.
template <class Feature, class Visit>
__device__ void visit_indices(const Jagged& batch, View<const Feature> features,
                              std::int64_t base_offset, const Visit& visit) {
  const std::int64_t first = std::int64_t{blockIdx.x} * kIndicesPerBlock;
  if (first >= batch.indices.size()) return;
  Row indices[kIndicesPerThread];
#pragma unroll
  for (int k = 0; k < kIndicesPerThread; ++k) {
    const std::int64_t i = first + (k * kBlockThreads + threadIdx.x);
    indices[k] = i < batch.indices.size() ? batch.indices[i] : kPruned;
  }

  const std::int64_t start = base_offset + first;
  const FeatureFinder finder(features.data(), static_cast<int>(features.size()), batch.offsets,
                             start, start + kIndicesPerBlock - 1);
#pragma unroll
  for (int k = 0; k < kIndicesPerThread; ++k) {
    const std::int64_t i = first + (k * kBlockThreads + threadIdx.x);
    if (i >= batch.indices.size()) break;
    visit(i, indices[k], finder.at(base_offset + i));
  }
}

}  // namespace embsim::EMBSIM_GPU
