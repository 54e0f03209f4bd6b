#include "core/portable/bounds_check.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/stream.h"

namespace embsim::EMBSIM_GPU {

void bounds_check_indices(Stream& stream, const BoundsCheckArgs& args) {
  portable::bounds_check_indices<GpuStream>(stream, args);
}

}  // namespace embsim::EMBSIM_GPU
