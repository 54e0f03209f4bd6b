#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace embsim::simd {

inline constexpr int kLineBytes = 64;
/// Enough to cover memory's latency when most rows are hot, and still only half of an L1 cache.
inline constexpr int kLinesAhead = 256;

/// Zen 4 keeps more lines in flight if they are bound for L2, and Zen 5 is faster with L1.
/// Zen 3 and Intel's cores take Zen 4's hint, untuned.
inline bool prefetches_to_l2() {
#ifdef __x86_64__
  return __builtin_cpu_is("intel") || __builtin_cpu_is("amdfam19h");
#else
  return false;
#endif
}

/// Asks for `kBytes` of each of a table's rows. g++ takes a function that only prefetches for one
/// without effect, and drops calls to it unless it is inlined.
template <int kBytes>
class RowRequests {
 public:
  RowRequests(const void* first, std::int64_t row_bytes)
      : address_(reinterpret_cast<std::uintptr_t>(first)),
        row_bytes_(row_bytes),
        straddles_((address_ | row_bytes_) %
                       std::min<unsigned>(kLineBytes, std::bit_ceil(unsigned{kBytes})) !=
                   0) {}

  /// The row need not exist.
  [[gnu::always_inline]] void operator()(std::int64_t row) const {
    if (to_l2_) {
      of<2>(row);
    } else {
      of<3>(row);
    }
  }
  template <int kLocality>
  [[gnu::always_inline]] void of(std::int64_t row) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the index is unchecked, so no pointer arithmetic.
    at<kLocality>(reinterpret_cast<const char*>(address_ + row * row_bytes_),
                  kBytes % 32 != 0 || straddles_);
  }

  /// The bytes spill into one more line if they straddle.
  template <int kLocality>
  [[gnu::always_inline]] static void at(const char* first, bool straddles) {
#pragma GCC unroll 8
    for (int byte = 0; byte < kBytes; byte += kLineBytes)
      __builtin_prefetch(first + byte, 0, kLocality);
    if (straddles) __builtin_prefetch(first + kBytes - 1, 0, kLocality);
  }

 private:
  std::uintptr_t address_;
  std::uintptr_t row_bytes_;
  bool straddles_;
  bool to_l2_ = prefetches_to_l2();
};

}  // namespace embsim::simd
