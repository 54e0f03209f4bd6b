#pragma once

#include "core/ops/backward_plan.h"
#include "gpu/kernels/packs.h"
#include "gpu/kernels/warp.h"

// How a warp reads rows and sums terms in backward. Lane k has the columns k, k + 32 and so on.

namespace embsim::EMBSIM_GPU {

__device__ inline float load_float(const void* array, DType dtype, std::int64_t at) {
  if (dtype == DType::fp32) return static_cast<const float*>(array)[at];
  if (dtype == DType::fp16) return widen(static_cast<const Half*>(array)[at]);
  return widen(static_cast<const BFloat16*>(array)[at]);
}

/// The output's gradient, clipped as it is read.
struct GradOutput {
  __device__ float operator[](std::int64_t at) const {
    const float value = load_float(data, dtype, at);
    return fabsf(value) > clip ? copysignf(clip, value) : value;
  }

  const void* data;
  DType dtype;
  float clip;
};

/// The batch's lookups in the order of their keys. Each key's are cut into tiles, and a full tile
/// is summed ahead by a warp of its own, so a popular row does not hold up one warp. Tiles count
/// from the key's first lookup, so that its sum depends neither on other rows nor on their numbers.
struct SortedTerms {
  static constexpr int kTile = 256;
  /// Columns that each lane sums at once, to have that many loads in flight.
  static constexpr int kColumns = 4;

  __device__ bool is_one_key(std::int64_t first, std::int64_t key) const {
    return first + kTile <= count && keys[first + kTile - 1] == key;
  }

  /// Sums the terms of `keys[first]` from `first` on, and before `last`, into `gradient`.
  /// With `use_tiles`, it takes their sums from `tile_sums`. The whole warp calls.
  __device__ void sum(std::int64_t first, std::int64_t last, bool use_tiles, int dim,
                      float* gradient) const {
    const std::int64_t key = keys[first];
    for (int column = lane_in_warp(); column - lane_in_warp() < dim;
         column += kColumns * kWarpLanes) {
      Floats<kColumns> sums{};
      for (std::int64_t at = first; at < last && keys[at] == key;) {
        if (use_tiles && is_one_key(at, key)) {
          add(sums, column, dim, 1, tile_sums, at / kTile * max_dim);
          at += kTile;
        } else {
          at += add_terms(sums, column, dim, at, key);
        }
      }
#pragma unroll
      for (int c = 0; c < kColumns; ++c) {
        if (column + c * kWarpLanes < dim) gradient[column + c * kWarpLanes] = sums.values[c];
      }
    }
  }

  const std::int64_t* keys;
  const std::int32_t* order;  ///< Each one's position in the batch.
  const Term* terms;          ///< By position.
  const float* weights;       ///< By position, or null.
  std::int64_t count;
  GradOutput grad;
  float* tile_sums;
  int max_dim;

 private:
  template <class Array>
  __device__ static void add(Floats<kColumns>& sums, int column, int dim, float scale,
                             const Array& array, std::int64_t start) {
#pragma unroll
    for (int c = 0; c < kColumns; ++c) {
      const int mine = column + c * kWarpLanes;
      if (mine < dim) sums.values[c] += scale * array[start + mine];
    }
  }

  /// Adds up to 32 of the key's terms, and returns how many. Each lane loads one.
  __device__ int add_terms(Floats<kColumns>& sums, int column, int dim, std::int64_t at,
                           std::int64_t key) const {
    const std::int64_t mine = at + lane_in_warp();
    const bool has_term = mine < count && keys[mine] == key;
    Term term = has_term ? terms[order[mine]] : Term{};
    if (has_term && weights != nullptr) term.scale *= weights[order[mine]];

    const int present = __popc(__ballot_sync(kWholeWarp, has_term));
    for (int turn = 0; turn < present; ++turn) {
      const std::int64_t start = __shfl_sync(kWholeWarp, term.grad_start, turn);
      add(sums, column, dim, __shfl_sync(kWholeWarp, term.scale, turn), grad, start);
    }
    return present;
  }
};

}  // namespace embsim::EMBSIM_GPU
