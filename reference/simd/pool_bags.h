#pragma once

#include <cstdint>

#include "core/ops/forward_segments.h"
#include "core/portable/cached_rows.h"

namespace embsim::simd {

/// One run of bags that a thread pools.
struct PoolTask {
  const ForwardSegment& run;
  const ForwardArgs& args;
  const CachedRows& cache;
  AnyView output;
};

/// Pools the bags of a run, on the calling thread. Without pooling, its bags are single indices.
/// Returns false if it skipped an index that is outside the table.
bool pool_bags(const PoolTask& task);

/// The part of `pool_bags` that serves quantised rows.
bool pool_codes(const PoolTask& task);

}  // namespace embsim::simd
