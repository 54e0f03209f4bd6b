#include "core/portable/edit_bags.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/stream.h"

namespace embsim::EMBSIM_GPU {

void edit_bags(Stream& stream, const BagEdits& edits, BackendBatch& out) {
  portable::edit_bags<GpuStream>(stream, edits, out);
}

}  // namespace embsim::EMBSIM_GPU
