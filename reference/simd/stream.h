#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <functional>

#include "core/base/threads.h"
#include "reference/host_backend.h"

namespace embsim::simd {

/// The stream of the `simd` backend, with the primitives that core/portable/launcher.h asks for.
class SimdStream final : public HostStream {
 public:
  using HostStream::HostStream;

  template <class Step>
  void for_each(std::int64_t n, const Step& step, int weight = 1) {
    in_ranges(n, weight, [&](std::int64_t first, std::int64_t last) {
      for (std::int64_t i = first; i < last; ++i) step(i);
    });
  }

  template <class Step>
  void for_each_row(std::int64_t n, const Step& step) {
    in_ranges(n, kRowWeight, [&](std::int64_t first, std::int64_t last) {
      for (std::int64_t i = first; i < last; ++i) {
        if (step.wanted(i)) step.look_up(i).write(Alone());
      }
    });
  }

  template <class Step>
  void count(std::int64_t n, const Step& step, View<std::int64_t> total) {
    std::atomic<std::int64_t> sum = 0;
    in_ranges(n, 1, [&](std::int64_t first, std::int64_t last) {
      std::int64_t part = 0;
      for (std::int64_t i = first; i < last; ++i) part += step(i) ? 1 : 0;
      sum += part;
    });
    total[0] += sum;
  }

  template <class Step>
  void require(std::int64_t n, const Step& step) {
    in_ranges(n, 1, [&](std::int64_t first, std::int64_t last) {
      for (std::int64_t i = first; i < last; ++i) {
        if (!step(i)) throw step.error(i);
      }
    });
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
  static constexpr int kRowWeight = 8;

  /// Shares `n` steps among the threads, if that is worth it for steps of this weight.
  void in_ranges(std::int64_t n, int weight,
                 const std::function<void(std::int64_t, std::int64_t)>& body) {
    const std::int64_t grain = std::max<std::int64_t>(1, kWorthThreads / 8 / weight);
    run_ranges(n, grain, n * weight >= kWorthThreads ? threads() : 1, body);
  }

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
