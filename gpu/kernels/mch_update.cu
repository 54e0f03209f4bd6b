#include "core/portable/mch_update.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/stream.h"

namespace embsim::EMBSIM_GPU {

std::int64_t mch_update(Stream& stream, const MchUpdate& update) {
  return portable::mch_update<GpuStream>(stream, update);
}

}  // namespace embsim::EMBSIM_GPU
