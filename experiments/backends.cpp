#include "embsim/backends.h"

#include <array>

#include "core/names.h"
#include "embsim/error.h"
#include "gpu/backends.h"
#include "reference/plain/operators.h"
#include "reference/simd/operators.h"

namespace embsim {
namespace {

struct Entry {
  std::string_view name;
  const Backend& (*get)();
  std::string (*why_unavailable)() = [] { return std::string(); };
};

constexpr std::array kBackends{
    Entry{"plain", plain::backend},
    Entry{"simd", simd::backend},
#ifdef EMBSIM_HAS_CUDA
    Entry{"cuda", cuda::backend, cuda::why_unavailable},
#else
    Entry{"cuda", nullptr, [] { return std::string("this build has no CUDA"); }},
#endif
    Entry{"emulated", emulated::backend},
};

}  // namespace

const Backend& find_backend(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Entry& entry : kBackends) names.push_back(entry.name);
  const Entry& entry = kBackends[choose(name, names, "backend")];
  if (const std::string reason = entry.why_unavailable(); !reason.empty()) {
    throw Error("backend " + std::string(name), reason,
                "the emulated backend runs the same kernels on the CPU");
  }
  return entry.get();
}

std::vector<BackendStatus> list_backends() {
  std::vector<BackendStatus> statuses;
  for (const Entry& entry : kBackends) {
    statuses.push_back({std::string(entry.name), entry.why_unavailable()});
  }
  return statuses;
}

}  // namespace embsim
