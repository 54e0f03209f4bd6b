#pragma once

#include <cstddef>
#include <cstdint>

// Requests for lines of memory, which need not exist. g++ takes a function that only prefetches for
// one without effect, and drops calls to it unless it is inlined.

namespace embsim::simd {

inline constexpr int kLineBytes = 64;

/// Asks for the line of every 64th of so many bytes. Bytes that do not start a line may reach into
/// one more. A `kLocality` of 3 means the L1 cache, and 2 the L2.
template <int kBytes, int kLocality = 3>
[[gnu::always_inline]] inline void request_lines(std::uintptr_t address) {
#pragma GCC unroll 8
  for (int byte = 0; byte < kBytes; byte += kLineBytes) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): there may be nothing at the address.
    __builtin_prefetch(reinterpret_cast<const char*>(address + byte), 0, kLocality);
  }
}

/// Asks for the line of every 64th of so many bytes, whose number is not a constant.
[[gnu::always_inline]] inline void request_bytes(const void* first, std::size_t bytes) {
  for (std::size_t byte = 0; byte < bytes; byte += kLineBytes)
    request_lines<1>(reinterpret_cast<std::uintptr_t>(first) + byte);
}

/// Zen 4 keeps more lines in flight if they are bound for L2, and Zen 5 is faster with L1. Zen 3
/// takes Zen 4's hint untuned, and on Ice Lake the two are nearly level.
inline bool prefetches_to_l2() {
#ifdef __x86_64__
  return __builtin_cpu_is("intel") || __builtin_cpu_is("amdfam19h");
#else
  return false;
#endif
}

/// Asks for the same part of each row: the bytes from `first` to `last`, which are about `kBytes`.
template <int kBytes>
struct RowRequests {
  template <int kLocality>
  [[gnu::always_inline]] void of(std::uintptr_t row) const {
    request_lines<kBytes, kLocality>(row + first);
    if (may_straddle) request_lines<1, kLocality>(row + last);
  }

  std::int64_t first;
  std::int64_t last;
  /// Whether the last byte may lie in a line beyond those of the others.
  bool may_straddle = true;
};

}  // namespace embsim::simd
