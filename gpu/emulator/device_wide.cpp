#include "gpu/kernels/device_wide.h"

#include <algorithm>
#include <numeric>
#include <vector>

// CUB does not compile for the host, so these stand in for it. They are not an emulation of it.

namespace embsim::emulated {

template <class Key>
void radix_sort_pairs(cudaStream_t stream, Buffer<std::byte>& /*scratch*/, View<const Key> keys,
                      const std::int32_t* values, Key* keys_out, std::int32_t* values_out,
                      int bits) {
  enqueue(stream, [=] {
    const auto mask = static_cast<std::int64_t>(~std::uint64_t{0} >> (64 - bits));
    std::vector<std::int64_t> order(keys.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](auto a, auto b) { return (keys[a] & mask) < (keys[b] & mask); });
    for (std::int64_t i = 0; i < keys.size(); ++i) {
      keys_out[i] = keys[order[i]];
      values_out[i] = values[order[i]];
    }
  });
}

template void radix_sort_pairs(cudaStream_t, Buffer<std::byte>&, View<const std::int32_t>,
                               const std::int32_t*, std::int32_t*, std::int32_t*, int);
template void radix_sort_pairs(cudaStream_t, Buffer<std::byte>&, View<const std::int64_t>,
                               const std::int32_t*, std::int64_t*, std::int32_t*, int);

void scan_inclusive_sum(cudaStream_t stream, Buffer<std::byte>& /*scratch*/,
                        View<std::int32_t> values) {
  enqueue(stream, [=] { std::inclusive_scan(values.begin(), values.end(), values.begin()); });
}

void scan_inclusive_max(cudaStream_t stream, Buffer<std::byte>& /*scratch*/,
                        View<std::int32_t> values) {
  enqueue(stream, [=] {
    std::inclusive_scan(values.begin(), values.end(), values.begin(), std::ranges::max);
  });
}

}  // namespace embsim::emulated
