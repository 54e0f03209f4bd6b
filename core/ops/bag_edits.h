#pragma once

#include <cstdint>
#include <span>

#include "core/portable/random.h"
#include "embsim/postproc.h"

// A backend sees most operators of <embsim/postproc.h> as one, `edit_bags`. Each bag of the result
// starts as a bag of the input, and goes through its feature's steps.

namespace embsim {

/// What one edit does to the bags of one feature.
struct BagStep {
  enum class Kind : std::uint8_t { none, keep_first, keep_last, hash, clamp, negatives, weigh };

  /// The generator of the negatives for a bag of the result.
  EMBSIM_HOST_DEVICE Random draws_for(std::int64_t bag) const {
    return Random(key, first_sample + bag * sample_stride);
  }
  bool operator==(const BagStep&) const = default;

  Kind kind = Kind::none;
  std::int32_t count = 0;  ///< The ids that are kept, the negatives, or the position weights.
  std::int64_t rows = 0;   ///< The height into which ids are mapped and negatives drawn.
  SetHash hash{1};         ///< Hashes into `rows`.
  std::uint64_t key = 0;   ///< Seeds the feature's negatives.
  /// The sample that the result's bag 0 would be in this feature's numbering, modulo 2^64.
  std::uint64_t first_sample = 0;
  std::uint64_t sample_stride = 0;
  const float* position_weights = nullptr;
};

/// The arguments of `edit_bags`. When a backend is called, the result already has its shape, at
/// least one bag, and room for its offsets.
struct BagEdits {
  /// The steps of a feature of the result.
  std::span<const BagStep> steps_of(int feature) const {
    return steps.subspan(std::int64_t{feature} * steps_per_feature, steps_per_feature);
  }

  JaggedView batch;
  std::span<const int> sources;  ///< For each feature of the result, the input's feature.
  std::span<const BagStep> steps;
  int steps_per_feature = 0;
  bool weighted = false;      ///< Whether the result has per-sample weights.
  bool keeps_layout = false;  ///< Whether the result has the input's offsets.
  std::int64_t most_ids = 0;  ///< A bound on the result's length, below 2^31.
  bool is_exact = false;      ///< Whether the result has `most_ids` ids, whatever the offsets are.
};

}  // namespace embsim
