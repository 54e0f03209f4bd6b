#pragma once

#include <cstdint>

#include "core/portable/table_key.h"
#include "gpu/kernels/platform.h"

namespace embsim::EMBSIM_GPU {

/// Reads a tag with one 16-byte load. Left alone, nvcc reads its members one at a time.
__device__ inline TableKey load_tag(const TableKey* from) {
  const uint4 words = *reinterpret_cast<const uint4*>(from);
  return {static_cast<RawId>(std::uint64_t{words.y} << 32 | words.x),
          static_cast<std::int32_t>(words.z), static_cast<std::int32_t>(words.w)};
}

}  // namespace embsim::EMBSIM_GPU
