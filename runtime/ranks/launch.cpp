#include "runtime/ranks/launch.h"

#include <algorithm>
#include <cstdlib>

#include "embsim/mpi.h"

namespace embsim {
namespace {

std::optional<int> first_set(std::initializer_list<const char*> variables) {
  for (const char* variable : variables) {
    if (const char* value = std::getenv(variable))
      return static_cast<int>(std::strtol(value, nullptr, 10));
  }
  return std::nullopt;
}

}  // namespace

std::optional<Launch> launch() {
  const auto rank = first_set({"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"});
  if (!rank) return std::nullopt;
  return Launch{
      *rank, std::max(1, first_set({"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"}).value_or(1))};
}

Communicator& world() { return launch() ? mpi_world() : one_rank(); }

}  // namespace embsim
