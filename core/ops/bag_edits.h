#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <span>

#include "core/portable/random.h"
#include "embsim/postproc.h"

// A backend sees most operators of <embsim/postproc.h> as one, `edit_bags`, which builds each bag
// of the result from one bag of the input.

namespace embsim {

/// How the bags of one feature of the result are made.
struct BagEdit {
  enum class Ids : std::uint8_t { kept, hashed, clamped };

  /// The generator of a bag's negatives. Bags count from the feature's first.
  EMBSIM_HOST_DEVICE Random draws_for(std::int64_t bag) const {
    return Random(key, first_sample + bag * sample_stride);
  }
  bool operator==(const BagEdit&) const = default;

  std::int64_t first_bag;         ///< The feature's first bag in the result.
  std::int64_t first_source_bag;  ///< The bag of the input from which that first bag is made.
  std::int64_t max_length = std::numeric_limits<std::int64_t>::max();
  Keep keep = Keep::first;
  Ids ids = Ids::kept;
  int negatives = 0;
  std::int64_t rows = 0;  ///< The height into which ids are mapped and negatives drawn.
  std::uint64_t key = 0;  ///< Seeds the feature's negatives.
  std::uint64_t first_sample = 0;
  std::uint64_t sample_stride = 0;
  const float* position_weights = nullptr;
  std::int64_t positions = 0;
};

/// The arguments of `edit_bags`. When a backend is called, the result already has its shape, at
/// least one bag, and room for its offsets.
struct BagEdits {
  JaggedView batch;
  std::span<const BagEdit> features;
  bool weighted;                       ///< Whether the result has per-sample weights.
  std::optional<std::int64_t> length;  ///< The ids in the result, if that is known beforehand.
};

}  // namespace embsim
