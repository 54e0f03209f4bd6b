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

/// The way of `set` that holds `id`, or `kNoWay`.
template <class Tag>
HWY_INLINE int find_way(const Tag* set, Tag id) {
  const hn::CappedTag<Tag, kCacheWays> d;
  const auto wanted = hn::Set(d, id);
  std::uint64_t matches = std::uint64_t{1} << kCacheWays;
#pragma GCC unroll 8
  for (std::size_t way = 0; way < kCacheWays; way += hn::MaxLanes(d)) {
    std::conditional_t<(hn::MaxLanes(decltype(d){}) > 8), std::uint16_t, std::uint8_t> bits = 0;
    hn::StoreMaskBits(d, hn::Eq(hn::Load(d, set + way), wanted),
                      reinterpret_cast<std::uint8_t*>(&bits));
    // If g++ 12 spills a widened AVX-512 mask, it stores only the low bits and reloads them all.
    asm("" : "+r"(bits));
    matches |= std::uint64_t{bits} << way;
  }
  const unsigned way = std::countr_zero(matches);
  return static_cast<int>(std::rotr(way / kCacheWays, 1) + way % kCacheWays);
}

#if HWY_TARGET == HWY_AVX2
/// Here each mask is dear to extract, so the four comparisons are first woven byte by byte.
HWY_INLINE int find_way(const std::uint32_t* set, std::uint32_t id) {
  static constexpr auto kWayOfByte = [] {
    std::array<int, kCacheWays + 1> ways{};
    for (int byte = 0; byte < kCacheWays; ++byte) ways[byte] = byte % 4 * 8 + byte / 4;
    ways.back() = kNoWay;
    return ways;
  }();
  const hn::Full256<std::uint32_t> d;
  const hn::Full256<std::uint8_t> bytes;
  std::array<hn::Vec256<std::uint16_t>, 4> found;
#pragma GCC unroll 4
  for (std::size_t v = 0; v < 4; ++v) {
    const auto equal = hn::Eq(hn::Load(d, set + 8 * v), hn::Set(d, id));
    found[v] = hn::BitCast(hn::Full256<std::uint16_t>(), hn::VecFromMask(d, equal));
  }
  const auto woven = hn::OddEven(hn::BitCast(bytes, hn::OddEven(found[3], found[1])),
                                 hn::BitCast(bytes, hn::OddEven(found[2], found[0])));
  std::uint32_t matches = 0;
  hn::StoreMaskBits(bytes, hn::MaskFromVec(woven), reinterpret_cast<std::uint8_t*>(&matches));
  return kWayOfByte[std::countr_zero(matches)];
}
#endif

/// Runs `find_way` on a set of 32 or 64 ways.
template <int kWays, class Tag>
HWY_INLINE int find_way_among(const Tag* set, Tag id) {
  if constexpr (kWays == kCacheWays) return find_way(set, id);
  return std::max(find_way(set, id), kCacheWays + find_way(set + kCacheWays, id));
}

}  // namespace embsim::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
