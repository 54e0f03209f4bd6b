#include "core/portable/key_cache.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/stream.h"

namespace embsim::EMBSIM_GPU {

void kv_cache_populate(Stream& stream, const KeyPlacing& step) {
  portable::kv_cache_populate<GpuStream>(stream, step);
}

}  // namespace embsim::EMBSIM_GPU
