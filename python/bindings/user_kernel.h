#pragma once

#include "experiments/benchmarks/user_kernel.h"
#include "python/bindings/module.h"

namespace embsim::python {

/// Wraps a `_bench.TimedKernel`, which must outlive the result. Its functions take the GIL.
UserKernel user_kernel_of(nb::handle timed);

}  // namespace embsim::python
