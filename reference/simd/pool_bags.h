#pragma once

#include <cstdint>

#include "core/forward_segments.h"
#include "embsim/forward.h"

namespace embsim::simd {

/// Pools the bags of `run`, on the calling thread. Without pooling, its bags are single indices.
/// Returns false if it skipped an index that is outside the table.
bool pool_bags(const ForwardSegment& run, const ForwardArgs& args, AnyView output);

}  // namespace embsim::simd
