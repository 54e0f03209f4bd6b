#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "gpu/kernels/stream.h"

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
void GpuStream::sort_pairs(std::type_identity_t<View<const Key>> keys,
                           View<const std::int32_t> values, View<Key> keys_out,
                           View<std::int32_t> values_out, int bits) {
  call_cub(cub_scratch_, "radix sort", [&](void* storage, std::size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(storage, bytes, keys.data(), keys_out.data(),
                                           values.data(), values_out.data(),
                                           static_cast<int>(keys.size()), 0, bits, handle());
  });
}

template void GpuStream::sort_pairs(View<const std::int32_t>, View<const std::int32_t>,
                                    View<std::int32_t>, View<std::int32_t>, int);
template void GpuStream::sort_pairs(View<const std::int64_t>, View<const std::int32_t>,
                                    View<std::int64_t>, View<std::int32_t>, int);

void GpuStream::inclusive_max(View<std::int32_t> values) {
  call_cub(cub_scratch_, "scan", [&](void* storage, std::size_t& bytes) {
    return cub::DeviceScan::InclusiveScan(storage, bytes, values.data(), values.data(), Larger(),
                                          static_cast<int>(values.size()), handle());
  });
}

}  // namespace embsim::cuda
