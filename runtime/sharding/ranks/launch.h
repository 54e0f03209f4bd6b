#pragma once

#include <optional>

#include "embsim/communicator.h"

namespace embsim {

/// What a launcher such as `mpirun`, `srun` or `torchrun` tells a process through its environment.
struct Launch {
  const char* variable;  ///< The environment variable that gives the rank.
  bool is_mpi;           ///< Whether MPI can join the processes.
  int rank;
  int ranks;       ///< The job's ranks, or 0 if the launcher does not say.
  int ranks_here;  ///< The ranks on this host, or 1 if the launcher does not say.
  int rank_here;   ///< The rank among those on this host, or `rank` if the launcher does not say.
};

/// Reads the launcher's variables, and starts no MPI. Gives nothing if the process is alone.
std::optional<Launch> launch();

/// Starts MPI if need be, and gives its world. A build without MPI throws.
Communicator& mpi_world();

/// Gives `world()` if that has started MPI, and null otherwise.
Communicator* started_world();

}  // namespace embsim
