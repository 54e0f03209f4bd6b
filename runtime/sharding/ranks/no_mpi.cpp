#include "embsim/error.h"
#include "runtime/sharding/ranks/launch.h"

namespace embsim {

Communicator& mpi_world() {
  throw Error("mpirun", "this build has no MPI, so each process would work alone",
              "run it without mpirun, or build embsim from source where MPI is installed; the "
              "wheel has no MPI, which must be the site's own");
}

}  // namespace embsim
