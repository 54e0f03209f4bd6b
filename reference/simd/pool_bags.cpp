#include "reference/simd/pool_bags.h"

#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reference/simd/pool_bags.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "reference/simd/pool_tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace embsim::simd::HWY_NAMESPACE {
namespace {

template <class Stored, class D, int kVectors>
class FloatRows {
 public:
  using Sums = typename Tile<D, kVectors>::Sums;
  static constexpr int kBytes = sizeof(Stored) * kVectors * hn::MaxLanes(D{});

  HWY_INLINE FloatRows(const PoolTask& task, Tile<D, kVectors> tile)
      : requests(static_cast<const Stored*>(task.run.weights) + tile.first_column,
                 task.run.stride * std::int64_t{sizeof(Stored)}),
        tile_(tile),
        table_(static_cast<const Stored*>(task.run.weights) + tile.first_column),
        stride_(task.run.stride),
        cache_(task.cache),
        lines_differ_(cache_.lines.dtype != task.run.dtype) {}

  HWY_INLINE void prefetch(std::int64_t i, Row index) const {
    const CacheLine line = cache_.line_of(i);
    if (line == kNotCached) return requests(index);
    RowRequests<kBytes>::template at<3>(static_cast<const char*>(tile_of(line)), true);
  }

  HWY_INLINE void add(std::int64_t i, Row index, float weight, Sums& sums) const {
    const CacheLine line = cache_.line_of(i);
    const void* row = line == kNotCached ? table_ + index * stride_ : tile_of(line);
    if (HWY_UNLIKELY(line != kNotCached && lines_differ_)) {
      add_row(static_cast<const Other*>(row), weight, sums);
    } else {
      add_row(static_cast<const Stored*>(row), weight, sums);
    }
  }

  bool is_usual() const { return !cache_.exists(); }
  HWY_INLINE void add_usual(Row index, Sums& sums) const {
    add_row(table_ + index * stride_, 1, sums);
  }

  HWY_INLINE void finish(Sums& /*sums*/) const {}

  const RowRequests<kBytes> requests;

 private:
  /// The only type besides the table's own that its lines can have.
  using Other = std::conditional_t<std::is_same_v<Stored, float>, Half, float>;

  HWY_INLINE const void* tile_of(CacheLine line) const {
    return row_of(cache_.lines[line].data, cache_.lines.dtype, tile_.first_column, 1).data;
  }

  template <class Element>
  HWY_INLINE void add_row(const Element* row, float weight, Sums& sums) const {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      sums[v] =
          hn::MulAdd(hn::Set(D{}, weight), load_floats(D{}, row + tile_.column_of(v)), sums[v]);
    }
  }

  Tile<D, kVectors> tile_;
  const Stored* table_;
  std::int64_t stride_;
  CachedRows cache_;
  bool lines_differ_;
};

template <class Stored>
bool pool_stored(const PoolTask& task) {
  if (task.run.dim >= 16) return pool_tiles<FloatRows, Stored, 16, kMaxVectors>(task);
  if (task.run.dim >= 4) return pool_tiles<FloatRows, Stored, 4, 4>(task);
  return pool_tiles<FloatRows, Stored, 1, 3>(task);
}

}  // namespace

bool pool_bags(const PoolTask& task) {
  if (task.run.dtype == DType::fp16) return pool_stored<Half>(task);
  if (task.run.dtype == DType::bf16) return pool_stored<BFloat16>(task);
  return pool_stored<float>(task);
}

}  // namespace embsim::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embsim::simd {

HWY_EXPORT(pool_bags);

bool pool_bags(const PoolTask& task) {
  return task.run.dtype == DType::uint8 ? pool_codes(task) : HWY_DYNAMIC_DISPATCH(pool_bags)(task);
}

}  // namespace embsim::simd
#endif
