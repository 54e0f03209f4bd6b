#include "core/portable/bucketize.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/stream.h"

namespace embsim::EMBSIM_GPU {

void block_bucketize(Stream& stream, std::span<const Blocks> blocks, int world_size,
                     const JaggedView& batch, const Bucketized& out) {
  portable::block_bucketize<GpuStream>(stream, blocks, world_size, batch, out);
}

}  // namespace embsim::EMBSIM_GPU
