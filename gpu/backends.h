#pragma once

#include <string>

#include "core/event.h"
#include "embsim/backend.h"

// gpu/kernels/ is compiled twice: by nvcc into `cuda`, and by the host compiler into `emulated`.

namespace embsim::cuda {

/// Why the backend cannot run here, or nothing if it can. Given the process's rank among those on
/// its host, this first makes that rank's GPU the current one.
std::string why_unavailable(int rank_here = -1);
/// The name of the current GPU.
std::string device_name();
/// The backend whose buffers and streams go to the calling thread's current GPU.
const Backend& backend();
/// The backend of one rank's GPU. A host's ranks take its GPUs in turn.
const Backend& backend_of_rank(int rank_here);
/// Whether the GPU has reached an event, without waiting. If so, it throws what `wait` would throw.
bool is_reached(const Event& event);

}  // namespace embsim::cuda

namespace embsim::emulated {

const Backend& backend();

}  // namespace embsim::emulated
