#include "core/portable/keyed_rows.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/stream.h"

namespace embsim::EMBSIM_GPU {

void init_rows(Stream& stream, const RowInits& inits) {
  portable::init_rows<GpuStream>(stream, inits);
}

void move_records(Stream& stream, const RecordMoves& moves) {
  portable::move_records<GpuStream>(stream, moves);
}

}  // namespace embsim::EMBSIM_GPU
