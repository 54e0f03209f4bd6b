#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "reference/host_backend.h"

namespace embsim::simd {

/// The stream of the `simd` backend, with the primitives that core/portable/launcher.h asks for.
class SimdStream final : public HostStream {
 public:
  using HostStream::HostStream;

  template <class Step>
  void for_each(std::int64_t n, const Step& step, [[maybe_unused]] int weight = 1) {
#pragma omp parallel for num_threads(threads()) if (n * weight >= kWorthThreads)
    for (std::int64_t i = 0; i < n; ++i) step(i);
  }

  template <class Step>
  void for_each_row(std::int64_t n, const Step& step) {
    // The wanted ones may all lie at the front.
#pragma omp parallel for num_threads(threads()) schedule(static, 256) if (n >= kWorthThreads / 8)
    for (std::int64_t i = 0; i < n; ++i) {
      if (step.wanted(i)) step.look_up(i).write(Alone());
    }
  }

  template <class Step>
  void count(std::int64_t n, const Step& step, View<std::int64_t> total) {
    std::int64_t sum = 0;
#pragma omp parallel for num_threads(threads()) reduction(+ : sum) if (n >= kWorthThreads)
    for (std::int64_t i = 0; i < n; ++i) sum += step(i) ? 1 : 0;
    total[0] += sum;
  }

  template <class Step>
  void require(std::int64_t n, const Step& step) {
    std::int64_t first = n;
#pragma omp parallel for num_threads(threads()) reduction(min : first) if (n >= kWorthThreads)
    for (std::int64_t i = 0; i < n; ++i) {
      if (!step(i)) first = std::min(first, i);
    }
    if (first < n) throw step.error(first);
  }

  /// Stable as long as `values` ascend, as positions do.
  void sort_pairs(View<const std::int64_t> keys, View<const std::int32_t> values,
                  View<std::int64_t> keys_out, View<std::int32_t> values_out, int bits);

  /// Sorts keys from 0 up as `sort_pairs` does, but writes only the first `count` results.
  void sort_least(View<const std::int64_t> keys, View<const std::int32_t> values,
                  View<std::int64_t> keys_out, View<std::int32_t> values_out, int bits,
                  std::int64_t count);

  static void inclusive_sum(View<std::int32_t> values);
  static void inclusive_max(View<std::int32_t> values);

 private:
  static constexpr std::int64_t kWorthThreads = 1 << 15;

  /// A team of one thread.
  struct Alone {
    template <class Visit>
    void each(const Visit& visit) const {
      for (int c = 0; c < dim; ++c) visit(c);
    }

    int dim = 0;
  };
};

/// The `weight` of a step that goes through a whole bag.
inline constexpr int kBagWeight = 8;

/// Throws for the first id outside [0, sentinel].
void require_ids(Stream& stream, ConstLinearIdView ids, LinearId sentinel);

}  // namespace embsim::simd
