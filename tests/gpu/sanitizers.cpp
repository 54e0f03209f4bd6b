#include "tests/gpu/planted.h"
#include "tests/support/catch.h"

// A sanitizer ends the program, so each of these runs alone, and CTest looks for its report.

// Newer compilers turn this on, and then map a second stack for every fiber: thirty times slower.
extern "C" const char* __asan_default_options() { return "detect_stack_use_after_return=0"; }

namespace embsim::emulated {
namespace {

EMBSIM_KERNEL read_next(int* values, bool past_the_end) {
  const std::int64_t last = std::int64_t{gridDim.x} * kBlockThreads - 1;
  if (thread_in_grid() == last) values[0] = values[past_the_end ? last + 1 : last];
}

EMBSIM_KERNEL read_shared(int* values, bool past_the_end) {
  __shared__ int staged[kBlockThreads];
  staged[threadIdx.x] = 5;
  __syncthreads();
  values[thread_in_grid()] = staged[threadIdx.x + (past_the_end ? 1 : 0)];
}

EMBSIM_KERNEL load_vector(int* values, bool misaligned) {
  if (thread_in_grid() != 0) return;
  values[0] =
      static_cast<int>(__ldg(reinterpret_cast<const uint4*>(values + (misaligned ? 5 : 4))).w);
}

TEST_CASE("accesses within bounds raise no alarm", "[sanitizers]") {
  CHECK(run_planted(read_next, false)[0] == 767);
  CHECK(run_planted(read_shared, false)[0] == 5);
  CHECK(run_planted(load_vector, false)[0] == 7);
}

TEST_CASE("planted: a read past a buffer", "[.]") {
  run_planted(read_next, true);
  FAIL("not caught");
}

TEST_CASE("planted: a read past shared memory", "[.]") {
  run_planted(read_shared, true);
  FAIL("not caught");
}

TEST_CASE("planted: a misaligned vector load", "[.]") {
  run_planted(load_vector, true);
  FAIL("not caught");
}

}  // namespace
}  // namespace embsim::emulated
