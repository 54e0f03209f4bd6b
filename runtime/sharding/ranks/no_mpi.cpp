#include "embsim/error.h"
#include "runtime/sharding/ranks/launch.h"

namespace embsim {

Communicator& mpi_world() {
  throw Error("mpirun", "this build has no MPI, so each process would work alone",
              "install MPI and build again, or run it without mpirun");
}

}  // namespace embsim
