#pragma once

#include <map>
#include <utility>
#include <vector>

#include "embsim/backward.h"
#include "embsim/forward.h"
#include "reference/plain/optimizers.h"

namespace embsim::plain {

/// A step's results before they are rounded.
struct ExactStep {
  std::map<std::pair<int, Row>, ExactRow> rows;  ///< By table and row: those that are updated.
  std::vector<Bounded> grad_per_sample_weights;  ///< If the batch has such weights.
};

/// Works out a step in host memory whose shapes and offsets have been checked, and changes nothing.
ExactStep exact_backward(const BackwardArgs& args, const ForwardArgs& lookup);

}  // namespace embsim::plain
