#pragma once

#include <cstdint>
#include <valarray>

#include "embsim/optimizer.h"
#include "reference/plain/bounded.h"

namespace embsim::plain {

using Vector = std::valarray<Bounded>;

/// A row and its state, which has the widths that `state_widths` gives.
struct ExactRow {
  Vector weights;
  Vector momentum1;
  Vector momentum2;
};

/// Applies one step of an optimizer to a row, in fp64 and with a bound on each value's error.
void update_row(const Optimizer& optimizer, std::int64_t step, const Vector& gradient,
                ExactRow& row);

}  // namespace embsim::plain
