#include "gpu/faults.h"

namespace embsim {

Error error_for(FaultCode code) {
  const auto fault = static_cast<Fault>(code >> kFaultPositionBits);
  return error_for(fault, static_cast<std::int64_t>(code - fault_code(fault, 0)));
}

}  // namespace embsim
