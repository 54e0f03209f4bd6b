// `SetHash` on vectors. Highway includes this file once for each instruction set, hence the guard.
#if defined(EMBSIM_SIMD_SET_HASH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBSIM_SIMD_SET_HASH_INL_H
#undef EMBSIM_SIMD_SET_HASH_INL_H
#else
#define EMBSIM_SIMD_SET_HASH_INL_H
#endif

#include <hwy/highway.h>

#include "core/portable/element_math.h"
#include "embsim/cache.h"

HWY_BEFORE_NAMESPACE();
namespace embsim::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

#if HWY_NATIVE_FMA && HWY_HAVE_FLOAT64

using Words = hn::ScalableTag<std::uint64_t>;
using Doubles = hn::ScalableTag<double>;

/// The product of the low 32 bits of each.
HWY_INLINE hn::Vec<Words> multiply_low_halves(hn::Vec<Words> x, std::uint64_t factor) {
  const hn::RepartitionToNarrow<Words> halves;
  return hn::MulEven(hn::BitCast(halves, x), hn::Set(halves, static_cast<std::uint32_t>(factor)));
}

/// A round of `fmix64`. `kNarrow` promises that `x` is below 2^32.
template <bool kNarrow>
HWY_INLINE hn::Vec<Words> mix(hn::Vec<Words> x, std::uint64_t factor) {
  if constexpr (!kNarrow) x = hn::Xor(x, hn::ShiftRight<33>(x));
  auto high = multiply_low_halves(x, factor >> 32);
  if constexpr (!kNarrow) high = hn::Add(high, multiply_low_halves(hn::ShiftRight<32>(x), factor));
  return hn::Add(multiply_low_halves(x, factor), hn::ShiftLeft<32>(high));
}

/// x * unit, for x below 2^52 and a unit that is a power of two.
HWY_INLINE hn::Vec<Doubles> to_doubles(hn::Vec<Words> x, double unit) {
  const auto bias = hn::Set(Doubles(), 0x1p52 * unit);
  return hn::Sub(hn::Or(hn::BitCast(Doubles(), x), bias), bias);
}

/// x mod n, for n below 2^31. Vectors have no wide multiplication, but a fused multiply-add takes
/// a multiple of n away exactly, however inexact the quotient was. The first leaves less than 2^33,
/// and for that much, half a unit outweighs the quotient's error.
HWY_INLINE hn::Vec<Doubles> modulo(hn::Vec<Words> x, double n) {
  const Doubles d;
  const auto divisor = hn::Set(d, n);
  const auto inverse = hn::Set(d, 1 / n);
  const auto high = to_doubles(hn::ShiftRight<32>(x), 0x1p32);
  const auto low = to_doubles(hn::And(x, hn::Set(Words(), 0xffffffff)), 1);
  const auto rest = hn::Add(hn::NegMulAdd(hn::Floor(hn::Mul(high, inverse)), divisor, high), low);
  return hn::NegMulAdd(hn::Floor(hn::MulAdd(rest, inverse, hn::Set(d, 0.5 / n))), divisor, rest);
}

#endif

/// Writes the first line of each id's set. `Id` is an unsigned type of 32 or 64 bits.
template <int kWays, class Id>
void find_sets(View<const Id> ids, std::int64_t sets, CacheLine* HWY_RESTRICT first_lines) {
  std::int64_t i = 0;
#if HWY_NATIVE_FMA && HWY_HAVE_FLOAT64
  constexpr std::int64_t kLanes = hn::MaxLanes(Words());
  constexpr bool kNarrow = sizeof(Id) == 4;
  const hn::Rebind<CacheLine, Words> lines;
  for (; i + kLanes <= ids.size(); i += kLanes) {
    hn::Vec<Words> x;
    if constexpr (kNarrow) {
      x = hn::PromoteTo(Words(), hn::LoadU(hn::Rebind<Id, Words>(), &ids[i]));
    } else {
      x = hn::LoadU(Words(), &ids[i]);
    }
    x = mix<false>(mix<kNarrow>(x, kFmix64First), kFmix64Second);
    const auto set = modulo(hn::Xor(x, hn::ShiftRight<33>(x)), static_cast<double>(sets));
    const auto line = hn::Mul(set, hn::Set(Doubles(), kWays));
    hn::StoreU(hn::DemoteTo(lines, line), lines, first_lines + i);
  }
#endif
  if (i == ids.size()) return;
  const SetHash set_of(sets);
  for (; i < ids.size(); ++i) first_lines[i] = set_of(ids[i]) * kWays;
}

}  // namespace embsim::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
