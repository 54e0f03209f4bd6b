#pragma once

#include <vector>

#include "check/timing/workloads.h"

namespace embsim {

/// Workloads that train whole modules, alone or under a pipeline. Their data must be generated,
/// since each call meets fresh ids.
std::vector<TimedOperator> timed_module_steps();

}  // namespace embsim
