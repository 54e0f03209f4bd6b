#include "embsim/backends.h"

#include <algorithm>
#include <array>

#include "core/names.h"
#include "embsim/error.h"
#include "experiments/shared_fields.h"
#include "gpu/backends.h"
#include "reference/plain/operators.h"
#include "reference/simd/operators.h"
#include "runtime/sharding/ranks/launch.h"

namespace embsim {
namespace {

struct Entry {
  std::string_view name;
  const Backend& (*get)();
  std::string (*why_unavailable)() = [] { return std::string(); };
};

#ifdef EMBSIM_HAS_CUDA
/// This process's place among its host's MPI ranks, or -1 if no MPI launcher started it.
int rank_here() {
  const std::optional<Launch> told = launch();
  return told && told->is_mpi ? told->rank_here : -1;
}

const Backend& cuda_backend() {
  return rank_here() < 0 ? cuda::backend() : cuda::backend_of_rank(rank_here());
}
#endif

constexpr std::array kBackends{
    Entry{"plain", plain::backend},
    Entry{"simd", simd::backend},
#ifdef EMBSIM_HAS_CUDA
    Entry{"cuda", cuda_backend, [] { return cuda::why_unavailable(rank_here()); }},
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
