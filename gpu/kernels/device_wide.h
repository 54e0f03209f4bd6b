#pragma once

#include <cstddef>
#include <cstdint>

#include "embsim/backend.h"
#include "gpu/kernels/platform.h"

// Every use of CUB. `scratch` grows to what a call needs.

namespace embsim::EMBSIM_GPU {

/// A stable sort by the low `bits` of int32 or int64 keys.
template <class Key>
void radix_sort_pairs(cudaStream_t stream, Buffer<std::byte>& scratch, View<const Key> keys,
                      const std::int32_t* values, Key* keys_out, std::int32_t* values_out,
                      int bits);

void scan_inclusive_sum(cudaStream_t stream, Buffer<std::byte>& scratch, View<std::int32_t> values);
void scan_inclusive_max(cudaStream_t stream, Buffer<std::byte>& scratch, View<std::int32_t> values);

}  // namespace embsim::EMBSIM_GPU
