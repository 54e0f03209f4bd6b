#include "core/portable/hash_zch.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/stream.h"

namespace embsim::EMBSIM_GPU {

void hash_find(Stream& stream, const MapLookup& lookup) {
  portable::hash_find<GpuStream>(stream, lookup);
}

std::int64_t hash_insert(Stream& stream, const HashInsertion& map) {
  return portable::hash_insert<GpuStream>(stream, map);
}

}  // namespace embsim::EMBSIM_GPU
