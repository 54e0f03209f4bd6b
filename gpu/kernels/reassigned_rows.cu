#include "core/portable/reassigned_rows.h"

#include "gpu/kernels/operators.h"
#include "gpu/kernels/stream.h"

// Both operators run their portable steps, on the slots of all maps at once. To restart rows, a
// warp reads 32 entries of the list, and its lanes then share the columns of each used entry's row.
// To prune, a thread takes one entry or one lookup.

namespace embsim::EMBSIM_GPU {

void restart_rows(Stream& stream, const RowRestarts& restarts) {
  portable::restart_rows<GpuStream>(stream, restarts);
}

void prune_rows(Stream& stream, const RowPruning& pruning) {
  portable::prune_rows<GpuStream>(stream, pruning);
}

}  // namespace embsim::EMBSIM_GPU
