#pragma once

#include "embsim/pipeline.h"
#include "sim/costs/hardware.h"

namespace embsim {

/// The profile that the options name, with their collectives. `here` times the backend's kernels
/// and copies, which takes a few seconds.
Hardware hardware_of(const PipelineOptions& options);

}  // namespace embsim
