#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "embsim/wrong_value.h"

namespace embsim {

/// What a comparison of outputs with the oracle's found.
struct Verdict {
  std::int64_t values_compared = 0;
  std::int64_t values_wrong = 0;
  double worst_error_over_bound = 0;  ///< Among fp32 values, and other floats if they are wrong.
  std::optional<WrongValue> first_wrong{};
  std::optional<WrongValue> worst_wrong{};
  std::string failure{};   ///< What is wrong first, and where. It is empty if nothing is wrong.
  bool misshapen = false;  ///< Whether an output has the wrong size.

  bool passed() const { return failure.empty(); }

  /// Adds the verdict on values that come after those judged so far.
  void add(const Verdict& later) {
    values_compared += later.values_compared;
    values_wrong += later.values_wrong;
    misshapen |= later.misshapen;
    worst_error_over_bound = std::max(worst_error_over_bound, later.worst_error_over_bound);
    if (passed()) {
      failure = later.failure;
      first_wrong = later.first_wrong;
    }
    if (later.worst_wrong &&
        (!worst_wrong || later.worst_wrong->error_over_bound > worst_wrong->error_over_bound)) {
      worst_wrong = later.worst_wrong;
    }
  }
};

}  // namespace embsim
