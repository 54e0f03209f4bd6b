#pragma once

#include "core/ops/operator_table.h"

// The oracle: loops that read like the formulas and accumulate in fp64. It is never tuned and
// shares no arithmetic with the other backends, so that they cannot share a mistake.

namespace embsim::plain {

/// The `plain` backend.
const Backend& backend();

}  // namespace embsim::plain
