#pragma once

#include <cstdint>

#include "core/ops/forward_segments.h"
#include "core/portable/cached_rows.h"

// A lookup takes two passes over a few thousand ids at a time. `locate_rows` turns ids into the
// addresses of their rows. `pool_bags` then adds the rows up, in a loop that need not know the ids'
// type, their table or the cache, and that can ask for rows far ahead, across bags and tables.

namespace embsim::simd {

/// The address of a lookup's row. For a row of floats, it is odd if the row is a cache's line whose
/// type is not its table's.
using RowAddress = std::uintptr_t;
/// The address of a lookup that adds nothing.
inline constexpr RowAddress kNoRow = 1;

template <class Element>
const Element* row_at(RowAddress address) {
  return reinterpret_cast<const Element*>(address);  // NOLINT(performance-no-int-to-ptr)
}

/// `pool_bags` reads at most this many addresses beyond those of its run.
inline constexpr int kMostRowsAhead = 128;

/// Consecutive bags of one segment. Without pooling, its bags are single indices.
struct Run : ForwardSegment {
  std::int64_t first_lookup = 0;
  std::int64_t lookups = 0;
};

/// Writes the address of each of a run's lookups, and where each of its bags ends among those.
/// Returns false if an index is outside the table; such an index gets `kNoRow`.
bool locate_rows(const Run& run, const ForwardArgs& args, const CachedRows& cache, RowAddress* rows,
                 std::int32_t* ends);

/// A run whose rows have been located.
struct PoolTask {
  const Run& run;
  const RowAddress* rows;  ///< They are followed by the addresses of more rows of the same size.
  const std::int32_t* ends;
  const float* weights;  ///< The run's per-sample weights, or null.
  bool is_mean;
  bool is_first;  ///< Whether no earlier task has asked for this one's first rows.
  AnyView output;
};

/// Pools the bags of a run, on the calling thread.
void pool_bags(const PoolTask& task);

/// The part of `pool_bags` that serves quantised rows.
void pool_codes(const PoolTask& task);

}  // namespace embsim::simd
