// The search of one cache set. Highway includes this file once for each instruction set, hence the
// unusual guard.
#if defined(EMBSIM_SIMD_FIND_WAY_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBSIM_SIMD_FIND_WAY_INL_H
#undef EMBSIM_SIMD_FIND_WAY_INL_H
#else
#define EMBSIM_SIMD_FIND_WAY_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <type_traits>

#include "embsim/cache.h"

HWY_BEFORE_NAMESPACE();
namespace embsim::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Added to any line, it gives a negative number.
inline constexpr int kNoWay = std::numeric_limits<int>::min();

/// A bit for each lane of a mask, which has at most 16.
template <class D>
HWY_INLINE std::uint64_t bits_of(D d, hn::Mask<D> mask) {
  std::conditional_t<(hn::MaxLanes(D()) > 8), std::uint16_t, std::uint8_t> bits = 0;
  hn::StoreMaskBits(d, mask, reinterpret_cast<std::uint8_t*>(&bits));
  // If g++ 12 spills a widened AVX-512 mask, it stores only the low bits and reloads them all.
  asm("" : "+r"(bits));
  return bits;
}

/// The way of `set` that holds `id`, or `kNoWay`.
template <class Tag>
HWY_INLINE int find_way(const Tag* set, Tag id) {
  const hn::CappedTag<Tag, kCacheWays> d;
  const auto wanted = hn::Set(d, id);
  std::uint64_t matches = std::uint64_t{1} << kCacheWays;
#pragma GCC unroll 8
  for (std::size_t way = 0; way < kCacheWays; way += hn::MaxLanes(d)) {
    matches |= bits_of(d, hn::Eq(hn::Load(d, set + way), wanted)) << way;
  }
  const unsigned way = std::countr_zero(matches);
  return static_cast<int>(std::rotr(way / kCacheWays, 1) + way % kCacheWays);
}

/// Runs `find_way` on a set of 32 or 64 ways.
template <int kWays, class Tag>
HWY_INLINE int find_way_among(const Tag* set, Tag id) {
  if constexpr (kWays == kCacheWays) return find_way(set, id);
  return std::max(find_way(set, id), kCacheWays + find_way(set + kCacheWays, id));
}

/// A bit for each way of a set, which says whether that way holds an id. For many ids, storing
/// these and then decoding them all in vectors takes half the instructions of `find_way`.
template <int kWays>
struct Matches {
  template <class Tag>
  HWY_INLINE void compare(const Tag* set, Tag id) {
    const hn::CappedTag<Tag, kCacheWays> d;
    constexpr std::size_t kLanes = hn::MaxLanes(d);
    auto* bytes = reinterpret_cast<std::uint8_t*>(words.data());
    const auto wanted = hn::Set(d, id);
    [[maybe_unused]] std::uint8_t byte = 0;
#pragma GCC unroll 8
    for (std::size_t way = 0; way < kWays; way += kLanes) {
      hn::StoreMaskBits(d, hn::Eq(hn::Load(d, set + way), wanted), bytes + way / 8);
      if constexpr (kLanes < 8)
        bytes[way / 8] = byte = (way % 8 == 0 ? 0 : byte) | bytes[way / 8] << way % 8;
    }
  }

  /// The way that holds the id, or a negative number. At most one bit is set, so its position is
  /// the exponent of the word as a float.
  HWY_INLINE int way() const {
    int way = -1;
    for (int w = 0; w < kWays / 32; ++w) {
      const int exponent = std::bit_cast<std::int32_t>(static_cast<float>(words[w])) >> 23 & 0xff;
      way = std::max(way, 32 * w + exponent - 127);
    }
    return way;
  }

  std::array<std::int32_t, kWays / 32> words;
};

}  // namespace embsim::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
