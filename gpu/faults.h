#pragma once

#include <cstdint>

#include "core/ops/preconditions.h"
#include "core/portable/element_math.h"

// A kernel cannot throw. It skips bad input and notes it in one word of its stream, where the
// smallest code wins; the stream's next `synchronize` turns that word into an `Error`.

namespace embsim {

using FaultCode = unsigned long long;  // The type that CUDA's atomics take.

inline constexpr FaultCode kNoFault = ~FaultCode{0};
inline constexpr int kFaultPositionBits = 56;

EMBSIM_HOST_DEVICE constexpr FaultCode fault_code(Fault fault, std::int64_t position) {
  return static_cast<FaultCode>(fault) << kFaultPositionBits | position;
}

/// The error for the fault and position that a code holds.
Error error_for(FaultCode code);

}  // namespace embsim
