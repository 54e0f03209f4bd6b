#pragma once

#include <cstdint>
#include <span>

#include "embsim/backend.h"
#include "embsim/batch.h"

namespace embsim {

/// What becomes of bad offsets, and of an index that is neither in its table nor `kPruned`.
enum class BoundsCheckMode : std::uint8_t {
  fatal,    ///< Bad input is an error. GPU backends throw it from the next `synchronize`.
  warning,  ///< Bad input is repaired, and the repairs are counted.
  ignore,   ///< Bad input is repaired in silence.
  none,     ///< Bad input is left for the next operator to refuse.
};

/// The arguments of `bounds_check_indices`: a batch that may be changed, and its tables' heights.
struct BoundsCheckArgs {
  std::span<const std::int64_t> rows_per_table;  ///< A height for each feature, as in FBGEMM.
  BatchShape shape;
  AnyView indices;
  AnyView offsets;
  BoundsCheckMode mode = BoundsCheckMode::warning;
  /// In mode `warning`, one element that receives the number of repairs. Each bad index, each bad
  /// bag and a bad last offset count as one.
  View<std::int64_t> warning{};
  /// Whether these are the arrays of a padded `JaggedView`, whose offsets are then left alone.
  bool is_padded = false;
};

/// Checks a batch ahead of its lookup, and repairs it in place. The last offset becomes the number
/// of indices, N. Then, bag by bag, the start is clamped to [0, N] and the end to [start, N], and
/// each bad index becomes 0. A first offset above 0 stays, as in FBGEMM, though `fatal` and the
/// other operators refuse it.
void bounds_check_indices(Stream& stream, const BoundsCheckArgs& args);

}  // namespace embsim
