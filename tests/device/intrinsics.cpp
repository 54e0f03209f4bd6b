#include "tests/gpu/intrinsics.h"

#include "core/base/text.h"
#include "tests/support/support.h"

namespace embsim::test {
namespace {

TEST_CASE("the intrinsics have their documented results", "[device]") {
  const std::string backend = EACH_BACKEND();
  if (backend == "emulated") CHECK(joined(emulated::wrong_intrinsics()).empty());
#ifdef EMBSIM_HAS_CUDA
  if (backend == "cuda") CHECK(joined(cuda::wrong_intrinsics()).empty());
#endif
}

}  // namespace
}  // namespace embsim::test
