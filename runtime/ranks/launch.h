#pragma once

#include <optional>

#include "embsim/communicator.h"

namespace embsim {

/// What a launcher such as `mpirun` tells a process, before any MPI has started.
struct Launch {
  int rank = 0;
  int ranks_here = 1;  ///< On this host, if it says.
};

std::optional<Launch> launch();

/// MPI's world. A build without MPI throws.
Communicator& mpi_world();

}  // namespace embsim
