#pragma once

#include <cstdint>

#include "reference/host_backend.h"

namespace embsim::simd {

/// The primitives that core/portable/ asks for.
class SimdStream final : public HostStream {
 public:
  using HostStream::HostStream;

  template <class Step>
  void for_each(std::int64_t count, const Step& step) {
    [[maybe_unused]] constexpr std::int64_t kWorthThreads = 1 << 15;
#pragma omp parallel for num_threads(threads()) if (count >= kWorthThreads)
    for (std::int64_t i = 0; i < count; ++i) step(i);
  }

  static void require_ids(View<const LinearId> ids, LinearId max_index);

  /// Stable as long as `values` ascend, as positions do.
  void sort_pairs(View<const LinearId> keys, View<const std::int32_t> values,
                  View<LinearId> keys_out, View<std::int32_t> values_out, int bits);

  static void inclusive_sum(View<std::int32_t> values);
};

}  // namespace embsim::simd
