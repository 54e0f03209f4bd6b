#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "embsim/backend.h"

namespace embsim {

/// "plain", "simd", "cuda" or "emulated". Throws, with the reason, if it cannot run here.
/// Under `mpirun`, a host's ranks take its GPUs in turn: "cuda" is then the backend of this rank's
/// GPU, which also becomes the calling thread's current one.
const Backend& find_backend(std::string_view name);

struct BackendStatus {
  std::string name;
  std::string why_unavailable;  ///< Empty if it can run here.
};

std::vector<BackendStatus> list_backends();

}  // namespace embsim
