#pragma once

#include "embsim/communicator.h"

namespace embsim {

/// The ranks that `mpirun` started, or else this process alone. The first call starts MPI if need
/// be, which then ends with the program. Throws if a launcher started several processes that this
/// build cannot join, as under `torchrun`, under another MPI, or without MPI.
///
/// A rank that fails must leave by `std::_Exit` or `std::abort`, which ends the job: an orderly
/// exit waits for the others.
Communicator& world();

}  // namespace embsim
