#pragma once

#include <cstdint>

#include "core/cached_rows.h"
#include "core/forward_segments.h"

namespace embsim::simd {

struct PoolTask {
  const ForwardSegment& run;
  const ForwardArgs& args;
  const CachedRows& cache;
  AnyView output;
};

/// Pools the bags of a run, on the calling thread. Without pooling, its bags are single indices.
/// Returns false if it skipped an index that is outside the table.
bool pool_bags(const PoolTask& task);

/// What that calls for quantised rows.
bool pool_codes(const PoolTask& task);

}  // namespace embsim::simd
