#include <algorithm>
#include <numeric>
#include <vector>

#include "gpu/kernels/stream.h"

// CUB does not compile for the host, so these stand in for it. They are not an emulation of it.

namespace embsim::emulated {

template <class Key>
void GpuStream::sort_pairs(std::type_identity_t<View<const Key>> keys,
                           View<const std::int32_t> values, View<Key> keys_out,
                           View<std::int32_t> values_out, int bits) {
  enqueue(handle(), [=] {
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

template void GpuStream::sort_pairs(View<const std::int32_t>, View<const std::int32_t>,
                                    View<std::int32_t>, View<std::int32_t>, int);
template void GpuStream::sort_pairs(View<const std::int64_t>, View<const std::int32_t>,
                                    View<std::int64_t>, View<std::int32_t>, int);

void GpuStream::inclusive_max(View<std::int32_t> values) {
  enqueue(handle(), [=] {
    std::inclusive_scan(values.begin(), values.end(), values.begin(), std::ranges::max);
  });
}

}  // namespace embsim::emulated
