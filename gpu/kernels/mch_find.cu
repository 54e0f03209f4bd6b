#include "core/portable/mch_find.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/stream.h"

namespace embsim::EMBSIM_GPU {

void mch_find(Stream& stream, const MapLookup& lookup) {
  portable::mch_find<GpuStream>(stream, lookup);
}

}  // namespace embsim::EMBSIM_GPU
