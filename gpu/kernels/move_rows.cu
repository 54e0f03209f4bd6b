#include "core/portable/move_rows.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/stream.h"

namespace embsim::EMBSIM_GPU {

void move_rows(Stream& stream, const RowMoves& moves) {
  portable::move_rows<GpuStream>(stream, moves);
}

}  // namespace embsim::EMBSIM_GPU
