#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "gpu/kernels/device_wide.h"

namespace embsim::cuda {
namespace {

/// CUB is called twice: first to learn how much scratch it needs.
template <class Call>
void call_cub(Buffer<std::byte>& scratch, const char* name, const Call& call) {
  std::size_t bytes = 0;
  check_status(call(nullptr, bytes), name);
  check_status(call(scratch.resize(static_cast<std::int64_t>(bytes)).data(), bytes), name);
}

/// CUB's own name for this differs between its versions.
struct Larger {
  __device__ std::int32_t operator()(std::int32_t a, std::int32_t b) const { return a < b ? b : a; }
};

}  // namespace

template <class Key>
void radix_sort_pairs(cudaStream_t stream, Buffer<std::byte>& scratch, View<const Key> keys,
                      const std::int32_t* values, Key* keys_out, std::int32_t* values_out,
                      int bits) {
  call_cub(scratch, "radix sort", [&](void* storage, std::size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(storage, bytes, keys.data(), keys_out, values,
                                           values_out, static_cast<int>(keys.size()), 0, bits,
                                           stream);
  });
}

template void radix_sort_pairs(cudaStream_t, Buffer<std::byte>&, View<const std::int32_t>,
                               const std::int32_t*, std::int32_t*, std::int32_t*, int);
template void radix_sort_pairs(cudaStream_t, Buffer<std::byte>&, View<const std::int64_t>,
                               const std::int32_t*, std::int64_t*, std::int32_t*, int);

void scan_inclusive_sum(cudaStream_t stream, Buffer<std::byte>& scratch,
                        View<std::int32_t> values) {
  call_cub(scratch, "scan", [&](void* storage, std::size_t& bytes) {
    return cub::DeviceScan::InclusiveSum(storage, bytes, values.data(), values.data(),
                                         static_cast<int>(values.size()), stream);
  });
}

void scan_inclusive_max(cudaStream_t stream, Buffer<std::byte>& scratch,
                        View<std::int32_t> values) {
  call_cub(scratch, "scan", [&](void* storage, std::size_t& bytes) {
    return cub::DeviceScan::InclusiveScan(storage, bytes, values.data(), values.data(), Larger(),
                                          static_cast<int>(values.size()), stream);
  });
}

}  // namespace embsim::cuda
