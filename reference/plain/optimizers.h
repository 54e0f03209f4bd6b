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

void update_row(const Optimizer& optimizer, std::int64_t step, const Vector& gradient,
                ExactRow& row);

}  // namespace embsim::plain
