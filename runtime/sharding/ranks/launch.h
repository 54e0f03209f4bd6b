#pragma once

#include <optional>

#include "embsim/communicator.h"

namespace embsim {

/// What a launcher such as `mpirun`, `srun` or `torchrun` tells a process through its environment.
struct Launch {
  const char* variable;  ///< The one that gives the rank.
  bool is_mpi;           ///< Whether MPI can join the processes.
  int rank;
  int ranks;       ///< 0 if it does not say.
  int ranks_here;  ///< On this host; 1 if it does not say.
};

/// Nothing if the process is alone. It starts no MPI.
std::optional<Launch> launch();

/// MPI's world. A build without MPI throws.
Communicator& mpi_world();

/// `world()`, if that has started MPI.
Communicator* started_world();

}  // namespace embsim
