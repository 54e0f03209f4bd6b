#pragma once

#include <cstdint>
#include <string>

#include "embsim/fields.h"

namespace embsim {

/// An element of an operator's output that a check found wrong.
struct WrongValue {
  std::string output;         ///< Such as "output" or "state[0].momentum1".
  std::int64_t position = 0;  ///< In that array, flattened.
  std::string place;          ///< The same in words, such as its table, bag and column.
  std::string difference;     ///< What it is, and what it should be.
  /// Infinite for a NaN, and where the value must be exact.
  double error_over_bound = 0;
};
Fields fields_of(const WrongValue& value);

}  // namespace embsim
