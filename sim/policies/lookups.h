#pragma once

#include <cstdint>
#include <vector>

#include "core/id_numbering.h"
#include "embsim/types.h"

namespace embsim {

/// What one batch asks of one cache. Arrays are by lookup, unless they say otherwise.
struct Lookups {
  /// The linear ids as `linearize_cache_indices` gives them, so with sentinels, which are not
  /// lookups.
  std::vector<LinearId> ids;
  std::vector<IdOrdinal> ordinals;
  std::vector<std::int32_t> samples;
  std::vector<std::int64_t> ends;  ///< Where each segment's lookups end.
  IdOrdinal known_ordinals = 0;    ///< A bound above all ordinals up to this batch's.
};

}  // namespace embsim
