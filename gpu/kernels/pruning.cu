#include "core/portable/pruning.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/stream.h"

// The portable steps suit a GPU as they are. One kernel checks the offsets, and one serves all
// features, with a thread for each index: it finds its feature by bisection, and reads one entry of
// an array or probes a hash table. Neighbouring threads read and write neighbouring indices.

namespace embsim::EMBSIM_GPU {

void pruned_lookup(Stream& stream, std::span<const PruningMap> maps, const JaggedView& batch,
                   RowIdView out) {
  portable::pruned_lookup<GpuStream>(stream, maps, batch, out);
}

}  // namespace embsim::EMBSIM_GPU
