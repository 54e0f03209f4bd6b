#pragma once

#include "experiments/benchmarks/bench.h"

namespace embsim {

/// Describes this machine. What the system does not tell is left empty.
Machine describe_machine();

/// Adds one rate to each of the limits.
void measure_limits(Stream& host, bool on_gpu, Limits& limits);

}  // namespace embsim
