#pragma once

#include <cstdint>
#include <span>

#include "embsim/backend.h"
#include "embsim/batch.h"

namespace embsim {

/// What becomes of bad offsets, and of an index that is neither in its table nor `kPruned`.
enum class BoundsCheckMode : std::uint8_t {
  fatal,    ///< An error. GPU backends throw it from the next `synchronize`.
  warning,  ///< They are repaired, and counted.
  ignore,   ///< They are repaired.
  none,     ///< They are left for the next operator to refuse.
};

struct BoundsCheckArgs {
  std::span<const std::int64_t> rows_per_table;  ///< As in FBGEMM, one for each feature.
  BatchShape shape;
  AnyView indices;
  AnyView offsets;
  BoundsCheckMode mode = BoundsCheckMode::warning;
  /// For `warning`: one element, which is set to the number of repairs. Those are each bad index,
  /// each bad bag, and a bad last offset.
  View<std::int64_t> warning{};
};

/// Repairs in place. The last offset becomes the number of indices, N. Then, bag by bag, the start
/// is clamped to [0, N] and the end to [start, N], and each bad index becomes 0. A first offset
/// above 0 stays, as in FBGEMM, though `fatal` and the other operators refuse it.
void bounds_check_indices(Stream& stream, const BoundsCheckArgs& args);

}  // namespace embsim
