#include <algorithm>

#include "core/ops/preconditions.h"
#include "core/portable/int_array.h"
#include "reference/simd/operators.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reference/simd/linearize.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace embsim::simd::HWY_NAMESPACE {
namespace {

template <class Index>
Row shift(const Index* HWY_RESTRICT indices, LinearId first_id, LinearId sentinel,
          LinearIdView out) {
  LinearId* HWY_RESTRICT ids = out.data();
  const std::int64_t count = out.size();
  Row largest = kPruned;
#pragma omp simd reduction(max : largest)
  for (std::int64_t i = 0; i < count; ++i) {
    const Row index = indices[i];
    const auto id = static_cast<LinearId>(static_cast<std::uint64_t>(index) + first_id);
    ids[i] = index < 0 ? sentinel : id;
    largest = std::max(largest, index);
  }
  return largest;
}

}  // namespace

/// Linearizes the indices of one cached feature, which start at `first`. Returns the largest.
Row linearize_feature(ConstAnyView indices, std::int64_t first, LinearId first_id,
                      LinearId sentinel, LinearIdView out) {
  if (indices.dtype() == DType::int32) {
    return shift(static_cast<const std::int32_t*>(indices.data()) + first, first_id, sentinel, out);
  }
  return shift(static_cast<const std::int64_t*>(indices.data()) + first, first_id, sentinel, out);
}

}  // namespace embsim::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embsim::simd {

HWY_EXPORT(linearize_feature);

void linearize_cache_indices(Stream& /*stream*/, const CacheSpace& space, const JaggedView& batch,
                             LinearIdView out, std::int64_t indices_base_offset) {
  const IntArray indices(batch.indices);
  const IntArray offsets(batch.offsets);
  const auto start_of = [&](int feature) {
    return std::clamp<std::int64_t>(offsets[batch.shape.first_bag(feature)] - indices_base_offset,
                                    0, out.size());
  };
  for (int f = 0; f < space.features(); ++f) {
    std::int64_t i = start_of(f);
    const LinearIdView ids = out.subview(i, start_of(f + 1) - i);
    if (!space.is_cached(f)) {
      std::fill(ids.begin(), ids.end(), space.sentinel());
    } else if (HWY_DYNAMIC_DISPATCH(linearize_feature)(batch.indices, i, space.first_id(f),
                                                       space.sentinel(), ids) >= space.rows(f)) {
      while (indices[i] < space.rows(f)) ++i;
      throw index_outside_table(i, indices[i], f, space.rows(f));
    }
  }
}

}  // namespace embsim::simd
#endif
