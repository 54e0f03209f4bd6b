#pragma once

#include <string>

#include "embsim/backend.h"

// gpu/kernels/ is compiled twice: by nvcc into `cuda`, and by the host compiler into `emulated`.

namespace embsim::cuda {

/// Why the backend cannot run here, or nothing if it can.
std::string why_unavailable();
std::string device_name();
const Backend& backend();

}  // namespace embsim::cuda

namespace embsim::emulated {

const Backend& backend();

}  // namespace embsim::emulated
