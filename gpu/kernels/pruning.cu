#include "core/portable/pruning.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/stream.h"

namespace embsim::EMBSIM_GPU {

void pruned_lookup(Stream& stream, std::span<const PruningMap> maps, const JaggedView& batch,
                   RowIdView out) {
  portable::pruned_lookup<GpuStream>(stream, maps, batch, out);
}

}  // namespace embsim::EMBSIM_GPU
