#pragma once

#include <vector>

#include "check/timing/workloads.h"
#include "embsim/optimizer.h"

namespace embsim {

inline constexpr OptimizerType kUsualOptimizer = OptimizerType::exact_row_wise_adagrad;

/// Key-value bags and managed collision, with the data's rows for raw ids.
std::vector<TimedOperator> timed_keyed_operators();

/// Quantising, routing, pruning and quantised lookup.
std::vector<TimedOperator> timed_inference_operators();
std::vector<TimedOperator> timed_postprocs();

}  // namespace embsim
