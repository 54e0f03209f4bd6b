#include "core/portable/deduplicate.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/stream.h"

namespace embsim::EMBSIM_GPU {

void deduplicate_bags(Stream& stream, const JaggedView& batch, BackendBatch& out) {
  portable::deduplicate_bags<GpuStream>(stream, batch, out);
}

}  // namespace embsim::EMBSIM_GPU
