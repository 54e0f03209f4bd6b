#include "core/portable/unique.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/stream.h"

namespace embsim::EMBSIM_GPU {

void get_unique_indices(Stream& stream, ConstLinearIdView ids, LinearId max_index,
                        const UniqueIndices& out) {
  portable::get_unique_indices<GpuStream>(stream, ids, max_index, out);
}

}  // namespace embsim::EMBSIM_GPU
