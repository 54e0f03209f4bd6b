#pragma once

#include "core/ops/bag_edits.h"

// A chain of steps needs no bag between its first and its last. Each id has a fixed *place*: the
// source's ids have the places from 0 on, and negatives take those past the bag's end at their
// step. A truncation only moves the window of places that the bag covers. So the final window
// follows from the source's length alone, and each id in it can then go through all the steps by
// itself.

namespace embsim::portable {

/// The places [first, end) that a bag covers between two steps.
struct BagWindow {
  EMBSIM_HOST_DEVICE std::int64_t length() const { return end - first; }

  /// Moves the window past a step.
  EMBSIM_HOST_DEVICE void take(const BagStep& step) {
    using Kind = BagStep::Kind;
    if (step.kind == Kind::keep_first && length() > step.count) end = first + step.count;
    if (step.kind == Kind::keep_last && length() > step.count) first = end - step.count;
    if (step.kind == Kind::negatives) end += step.count;
  }

  std::int64_t first;
  std::int64_t end;
};

/// The window that a source of `length` ids has after `count` steps.
EMBSIM_HOST_DEVICE inline BagWindow final_window(std::int64_t length, const BagStep* steps,
                                                 int count) {
  BagWindow window{0, length};
  for (int k = 0; k < count; ++k) window.take(steps[k]);
  return window;
}

/// The nearest of `rows` rows. `kPruned` stays as it is.
EMBSIM_HOST_DEVICE inline RawId clamped(RawId id, std::int64_t rows) {
  return id < kPruned ? 0 : id < rows ? id : rows - 1;
}

/// The weight that a step of kind `weigh` has for a position in a bag.
EMBSIM_HOST_DEVICE inline float position_weight(const BagStep& step, std::int64_t position) {
  return step.position_weights[position < step.count ? position : step.count - 1];
}

}  // namespace embsim::portable
