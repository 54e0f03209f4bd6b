#include "gpu/faults.h"

#include "core/text.h"

namespace embsim {

Error error_for(FaultCode code) {
  const auto fault = static_cast<Fault>(code >> kFaultPositionBits);
  const FaultCode position = code - fault_code(fault, 0);
  if (fault == Fault::bad_offset) {
    return {formatted("offsets[{}]", position), "is out of order or out of range",
            "offsets start at 0, never decrease, and end at the number of indices"};
  }
  if (fault == Fault::index_outside_table) {
    return {formatted("indices[{}]", position), "is outside its table",
            "fold the id into the table, make the table taller, or mark the id as pruned with -1"};
  }
  return {formatted("ids[{}]", position), "is negative or above the sentinel",
          "linear ids run from 0 to the sentinel, which is the number of cached rows"};
}

}  // namespace embsim
