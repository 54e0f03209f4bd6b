// Vector loads and stores of fp32, fp16 and bf16 elements as fp32. Highway includes this file once
// for each instruction set, hence the unusual guard.
#if defined(EMBSIM_SIMD_FLOATS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBSIM_SIMD_FLOATS_INL_H
#undef EMBSIM_SIMD_FLOATS_INL_H
#else
#define EMBSIM_SIMD_FLOATS_INL_H
#endif

#include <hwy/highway.h>

#include <array>

#include "core/portable/half.h"

HWY_BEFORE_NAMESPACE();
namespace embsim::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Highway's software fp16 neither rounds nor knows infinities, so only hardware's is used.
inline constexpr bool kHardwareHalf = HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128;

template <class D>
HWY_INLINE hn::Vec<D> load_floats(D d, const float* from) {
  return hn::LoadU(d, from);
}

template <class D>
HWY_INLINE hn::Vec<D> load_floats(D d, const Half* from) {
  if constexpr (kHardwareHalf) {
    const hn::Rebind<hwy::float16_t, D> halves;
    return hn::PromoteTo(d, hn::LoadU(halves, reinterpret_cast<const hwy::float16_t*>(from)));
  } else {
    std::array<float, hn::MaxLanes(D{})> lanes;
    for (float& lane : lanes) lane = to_float(*from++);
    return hn::LoadU(d, lanes.data());
  }
}

template <class D>
HWY_INLINE hn::Vec<D> load_floats(D d, const BFloat16* from) {
  const auto bits = hn::LoadU(hn::Rebind<std::uint16_t, D>(), &from->bits);
  return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<D>(), bits)));
}

template <class D>
HWY_INLINE void store_floats(hn::Vec<D> values, D d, float* to) {
  hn::StoreU(values, d, to);
}

template <class D>
HWY_INLINE void store_floats(hn::Vec<D> values, D d, Half* to) {
  if constexpr (kHardwareHalf) {
    const hn::Rebind<hwy::float16_t, D> halves;
    hn::StoreU(hn::DemoteTo(halves, values), halves, reinterpret_cast<hwy::float16_t*>(to));
  } else {
    std::array<float, hn::MaxLanes(D{})> lanes;
    hn::StoreU(values, d, lanes.data());
    for (const float lane : lanes) *to++ = to_half(lane);
  }
}

/// Rounds by hand, because Highway's own conversion truncates.
template <class D>
HWY_INLINE void store_floats(hn::Vec<D> values, D /*d*/, BFloat16* to) {
  const hn::RebindToUnsigned<D> words;
  const hn::RebindToSigned<D> ints;
  const hn::Rebind<std::uint16_t, D> halves;
  const auto bits = hn::BitCast(words, values);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
  const auto rounded = hn::ShiftRight<16>(hn::Add(hn::Add(bits, odd), hn::Set(words, 0x7fff)));
  const auto result =
      hn::IfThenElse(hn::RebindMask(words, hn::IsNaN(values)), hn::Set(words, 0x7fff), rounded);
  hn::StoreU(hn::DemoteTo(halves, hn::BitCast(ints, result)), halves, &to->bits);
}

}  // namespace embsim::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
