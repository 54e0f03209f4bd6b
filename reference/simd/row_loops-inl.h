// Loops over the columns of one row, for backward. Highway includes this file once for each
// instruction set, hence the unusual guard.
#if defined(EMBSIM_SIMD_ROW_LOOPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBSIM_SIMD_ROW_LOOPS_INL_H
#undef EMBSIM_SIMD_ROW_LOOPS_INL_H
#else
#define EMBSIM_SIMD_ROW_LOOPS_INL_H
#endif

#include <array>
#include <type_traits>

#include "core/portable/cached_rows.h"
#include "reference/simd/floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace embsim::simd::HWY_NAMESPACE {

using Scratch = std::array<float, kMaxDim>;

template <std::size_t kSize>
HWY_INLINE float sum_of(const std::array<float, kSize>& parts) {
  const hn::CappedTag<float, kSize> d;
  auto whole = hn::LoadU(d, parts.data());
  for (std::size_t p = hn::Lanes(d); p < kSize; p += hn::Lanes(d))
    whole = hn::Add(whole, hn::LoadU(d, &parts[p]));
  return hn::GetLane(hn::SumOfLanes(d, whole));
}

/// The team of core/portable/optimizers.h, whose loops the compiler turns into vectors.
/// `Width` is int, or a constant.
template <class Width>
struct OneThread {
  template <class Visit>
  void each(const Visit& visit) const {
#pragma omp simd
    for (int c = 0; c < dim; ++c) visit(c);
  }

  /// The order is spelt out, so that it cannot depend on a row's alignment.
  template <class Value>
  float sum(const Value& value) const {
    constexpr int kParts = 16;
    std::array<float, kParts> parts{};
    float rest = 0;
    int c = 0;
    for (; c + kParts <= dim; c += kParts) {
#pragma omp simd
      for (int p = 0; p < kParts; ++p) parts[p] += value(c + p);
    }
    if (c + kParts / 2 <= dim) {
      std::array<float, kParts / 2> half;
#pragma omp simd
      for (int p = 0; p < kParts / 2; ++p) half[p] = value(c + p);
      rest = sum_of(half);
      c += kParts / 2;
    }
    float total = sum_of(parts) + rest;
    for (; c < dim; ++c) total += value(c);
    return total;
  }

  static void set(float* target, float value) { *target = value; }

  Width dim;
};

/// Calls `visit(d, column, address)` over a row of any float type, by vectors and then by elements.
template <class Visit>
HWY_INLINE void for_each_vector(const void* array, DType dtype, std::int64_t first, int dim,
                                const Visit& visit) {
  const auto over = [&](auto* row) HWY_ATTR {
    using Wide = hn::CappedTag<float, 16>;
    constexpr int kLanes = hn::MaxLanes(Wide{});
    int c = 0;
    for (; c + kLanes <= dim; c += kLanes) visit(Wide{}, c, row + c);
    using Narrow = hn::CappedTag<float, 4>;
    constexpr int kFew = hn::MaxLanes(Narrow{});
    for (; c + kFew <= dim; c += kFew) visit(Narrow{}, c, row + c);
    for (; c < dim; ++c) visit(hn::CappedTag<float, 1>{}, c, row + c);
  };
  void* data = const_cast<void*>(array);
  if (dtype == DType::fp32) return over(static_cast<float*>(data) + first);
  if (dtype == DType::fp16) return over(static_cast<Half*>(data) + first);
  return over(static_cast<BFloat16*>(data) + first);
}

/// The row itself if it is fp32, and otherwise a copy in `scratch`.
HWY_INLINE float* widen_row(StoredRow row, int dim, Scratch& scratch) {
  if (row.dtype == DType::fp32) return static_cast<float*>(row.data);
  for_each_vector(row.data, row.dtype, 0, dim, [&](auto d, int c, const auto* from) HWY_ATTR {
    hn::StoreU(load_floats(d, from), d, &scratch[c]);
  });
  return scratch.data();
}

/// Calls `visit` with `dim`, as a constant if it is a common width. In a narrow row, loops of
/// unknown length would cost more than the arithmetic.
template <class Visit>
void visit_width(int dim, const Visit& visit) {
  if (dim == 16) return visit(std::integral_constant<int, 16>());
  if (dim == 32) return visit(std::integral_constant<int, 32>());
  if (dim == 64) return visit(std::integral_constant<int, 64>());
  if (dim == 128) return visit(std::integral_constant<int, 128>());
  return visit(dim);
}

}  // namespace embsim::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
