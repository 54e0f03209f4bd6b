#pragma once

#include <cstdint>
#include <string>

#include "embsim/fields.h"

namespace embsim {

/// An element of an operator's output that a check found wrong.
struct WrongValue {
  std::string output;         ///< The array, such as "output" or "state[0].momentum1".
  std::int64_t position = 0;  ///< The element's position in the flattened array.
  std::string place;          ///< The position in words, such as a table, bag and column.
  std::string difference;     ///< What the element is, and what it should be.
  /// The error divided by its bound. It is infinite for a NaN, and where the value must be exact.
  double error_over_bound = 0;
};
Fields fields_of(const WrongValue& value);

}  // namespace embsim
