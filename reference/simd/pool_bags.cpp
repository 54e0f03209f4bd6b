#include "reference/simd/pool_bags.h"

#include <bit>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reference/simd/pool_bags.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "reference/simd/pool_tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace embsim::simd::HWY_NAMESPACE {
namespace {

template <class Stored, class Columns>
class FloatRows {
 public:
  using TileType = Columns;
  using D = typename TileType::D;
  using Sums = typename TileType::Sums;
  static constexpr int kBytes = sizeof(Stored) * TileType::kVectors * TileType::kLanes;

  HWY_INLINE FloatRows(const Run& run, TileType tile)
      : request{tile.first_column * kSize, (tile.first_column + tile.width) * kSize - 1,
                (reinterpret_cast<RowAddress>(run.weights) | run.stride * kSize) % kAlignment != 0},
        tile_(tile) {}

  HWY_INLINE void add(RowAddress row, float weight, Sums& sums) const {
    if (HWY_LIKELY(row % 2 == 0)) {
      add_row<Stored>(row, weight, sums);
    } else if (row != kNoRow) {
      add_row<Other>(row - 1, weight, sums);
    }
  }

  HWY_INLINE void finish(Sums& /*sums*/) const {}

  const RowRequests<kBytes> request;

 private:
  static constexpr std::int64_t kSize = sizeof(Stored);
  static constexpr unsigned kAlignment =
      std::min<unsigned>(kLineBytes, std::bit_ceil<unsigned>(kBytes));
  /// The only type besides the table's own that its lines can have.
  using Other = std::conditional_t<std::is_same_v<Stored, float>, Half, float>;

  template <class Element>
  HWY_INLINE void add_row(RowAddress address, float weight, Sums& sums) const {
    const Element* row = row_at<Element>(address) + tile_.first_column;
#pragma GCC unroll 8
    for (int v = 0; v < TileType::kVectors; ++v) {
      sums[v] =
          hn::MulAdd(hn::Set(D{}, weight), load_floats(D{}, row + tile_.column_of(v)), sums[v]);
    }
  }

  TileType tile_;
};

template <class Stored>
void pool_stored(const PoolTask& task) {
  if (task.run.dim >= 16) return pool_tiles<FloatRows, Stored, 16, kMaxVectors>(task);
  if (task.run.dim >= 8) return pool_tiles<FloatRows, Stored, 8, 2>(task);
  if (task.run.dim >= 4) return pool_tiles<FloatRows, Stored, 4, 2>(task);
  return pool_tiles<FloatRows, Stored, 1, 3>(task);
}

}  // namespace

void pool_bags(const PoolTask& task) {
  if (task.run.dtype == DType::fp16) return pool_stored<Half>(task);
  if (task.run.dtype == DType::bf16) return pool_stored<BFloat16>(task);
  return pool_stored<float>(task);
}

}  // namespace embsim::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embsim::simd {

HWY_EXPORT(pool_bags);

void pool_bags(const PoolTask& task) {
  return task.run.dtype == DType::uint8 ? pool_codes(task) : HWY_DYNAMIC_DISPATCH(pool_bags)(task);
}

}  // namespace embsim::simd
#endif
