#include "runtime/sharding/ranks/launch.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>

#include "core/base/text.h"
#include "embsim/error.h"
#include "embsim/mpi.h"

namespace embsim {
namespace {

struct Launcher {
  bool is_mpi;
  const char* rank;
  const char* ranks;
  const char* ranks_here;
  const char* rank_here;
};

constexpr auto kLaunchers = std::to_array<Launcher>({
    {true, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE",
     "OMPI_COMM_WORLD_LOCAL_RANK"},
    {true, "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", "MPI_LOCALRANKID"},
    {true, "PMIX_RANK", "SLURM_STEP_NUM_TASKS", "", "SLURM_LOCALID"},
    {false, "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "LOCAL_RANK"},
    {false, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "", "SLURM_LOCALID"},
});

std::atomic<Communicator*> started = nullptr;

int number_in(const char* variable, int otherwise) {
  const char* value = std::getenv(variable);
  return value == nullptr ? otherwise : static_cast<int>(std::strtol(value, nullptr, 10));
}

}  // namespace

// Launchers nest, as when srun starts a torchrun on each host. The innermost has the most ranks.
std::optional<Launch> launch() {
  std::optional<Launch> innermost;
  for (const Launcher& launcher : kLaunchers) {
    const int rank = number_in(launcher.rank, -1);
    const Launch own{launcher.rank,
                     launcher.is_mpi,
                     rank,
                     number_in(launcher.ranks, 0),
                     std::max(1, number_in(launcher.ranks_here, 1)),
                     std::max(0, number_in(launcher.rank_here, rank))};
    if (own.rank < 0 || (own.ranks == 0 && !own.is_mpi)) continue;
    if (!innermost || own.ranks > innermost->ranks) innermost = own;
  }
  return innermost && innermost->ranks == 1 ? std::nullopt : innermost;
}

Communicator& world() {
  const std::optional<Launch> told = launch();
  if (!told) return one_rank();
  if (told->is_mpi) {
    Communicator& ranks = mpi_world();
    if (ranks.rank() == told->rank && (told->ranks == 0 || ranks.ranks() == told->ranks))
      return *(started = &ranks);
  }
  throw Error(
      told->variable,
      fmt::format("makes this process rank {} of several, but embsim's MPI cannot reach the "
                  "others, so each would work alone",
                  told->rank),
      fmt::format(
          "start the job with the mpirun that embsim was built with; to work alone, unset {}",
          told->variable));
}

Communicator* started_world() { return started; }

}  // namespace embsim
