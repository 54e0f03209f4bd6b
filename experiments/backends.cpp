#include "embsim/backends.h"

#include <algorithm>
#include <array>

#include "core/names.h"
#include "embsim/error.h"
#include "experiments/shared_fields.h"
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

std::vector<std::string> choose_backends(const std::vector<std::string>& names,
                                         std::string_view done, std::vector<std::string>& notes) {
  std::vector<std::string> chosen;
  for (const std::string& name : names) {
    if (std::ranges::count(chosen, find_backend(name).name()) == 0) chosen.push_back(name);
  }
  if (!chosen.empty()) return chosen;
  for (const auto& [name, why_unavailable] : list_backends()) {
    why_unavailable.empty()
        ? chosen.push_back(name)
        : notes.push_back(fmt::format("{} was not {}: {}", name, done, why_unavailable));
  }
  return chosen;
}

}  // namespace embsim
