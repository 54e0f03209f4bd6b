#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <span>

#include "core/portable/random.h"
#include "embsim/postproc.h"

// Most postprocs are one operator to a backend, which builds each bag from one of the input's.

namespace embsim {

/// How the bags of one feature of the result are made.
struct BagEdit {
  enum class Ids : std::uint8_t { kept, hashed, clamped };

  /// The generator of a bag's negatives. Bags count from the feature's first.
  EMBSIM_HOST_DEVICE Random draws_for(std::int64_t bag) const {
    return Random(key, first_sample + bag * sample_stride);
  }
  bool operator==(const BagEdit&) const = default;

  std::int64_t first_bag;         ///< In the result.
  std::int64_t first_source_bag;  ///< In the input.
  std::int64_t max_length = std::numeric_limits<std::int64_t>::max();
  Keep keep = Keep::first;
  Ids ids = Ids::kept;
  int negatives = 0;
  std::int64_t rows = 0;  ///< For ids and negatives.
  std::uint64_t key = 0;
  std::uint64_t first_sample = 0;
  std::uint64_t sample_stride = 0;
  const float* position_weights = nullptr;
  std::int64_t positions = 0;
};

/// The result has its shape and room for its offsets, and at least one bag.
struct BagEdits {
  JaggedView batch;
  std::span<const BagEdit> features;
  bool weighted;
  std::optional<std::int64_t> length;  ///< Of the result, if it is known beforehand.
};

}  // namespace embsim
