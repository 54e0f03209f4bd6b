// The loop over bags that rows of floats and of codes share. Highway includes this file once for
// each instruction set, hence the unusual guard.
#if defined(EMBSIM_SIMD_POOL_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBSIM_SIMD_POOL_TILES_INL_H
#undef EMBSIM_SIMD_POOL_TILES_INL_H
#else
#define EMBSIM_SIMD_POOL_TILES_INL_H
#endif

#include <algorithm>
#include <array>
#include <utility>

#include "core/portable/int_array.h"
#include "reference/simd/floats-inl.h"
#include "reference/simd/pool_bags.h"
#include "reference/simd/row_requests.h"

HWY_BEFORE_NAMESPACE();
namespace embsim::simd::HWY_NAMESPACE {

/// A bag's sums stay in this many registers; wider rows take several passes.
inline constexpr int kMaxVectors = 8;
inline constexpr int kBagsAhead = 3;
/// The passes take turns after about this many lookups, so that a row's parts are fetched together.
inline constexpr int kLookupsPerTurn = 32;

/// Where a bag of the run starts among the indices.
HWY_INLINE std::int64_t start_of(const PoolTask& task, std::int64_t bag) {
  bag += task.run.first_bag;
  return task.args.pooling == Pooling::none ? bag : IntArray(task.args.batch.offsets)[bag];
}

/// The columns that one pass covers. If the width is not a multiple of the vector's, the last
/// vector overlaps the one before it, and both compute the same values there.
template <class D, int kVectors>
struct Tile {
  using Sums = std::array<hn::Vec<D>, kVectors>;
  static constexpr int kLanes = hn::MaxLanes(D{});

  /// Counted from `first_column`. The last vector's may be negative.
  HWY_INLINE int column_of(int v) const { return v + 1 < kVectors ? v * kLanes : width - kLanes; }

  /// A table's outputs lie too far apart for the processor to see them coming. The row need not
  /// exist.
  HWY_INLINE void request(const AnyView& output, std::int64_t row_start) const {
    const int size = size_of(output.dtype());
    const auto first =
        reinterpret_cast<std::uintptr_t>(output.data()) + (row_start + first_column) * size;
    for (int byte = 0; byte < width * size; byte += kLineBytes) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie past the output.
      __builtin_prefetch(reinterpret_cast<const char*>(first + byte));
    }
  }

  template <class Out>
  HWY_INLINE void store(const Sums& sums, void* output, std::int64_t row_start) const {
    Out* out = static_cast<Out*>(output) + row_start + first_column;
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) store_floats(sums[v], D{}, out + column_of(v));
  }

  int first_column;
  int width;
};

/// Lookups are bound by memory latency, so rows are requested well ahead, across bag boundaries.
template <class Rows>
inline constexpr int kRowsAhead = kLinesAhead / ceil_div(Rows::kBytes, kLineBytes);

/// The usual case, with no weights and no cache, in a loop that has little else to decide. It stops
/// at `end` or at an index that has no row, and returns where.
template <int kLocality, class Rows, class Index>
HWY_INLINE std::int64_t add_usual(Rows& rows, const Index* indices, std::int64_t i,
                                  std::int64_t end, std::int64_t height,
                                  typename Rows::Sums& sums) {
  for (; i < end && HWY_LIKELY(in_range(indices[i], height)); ++i) {
    rows.requests.template of<kLocality>(indices[i + kRowsAhead<Rows>]);
    rows.add_usual(indices[i], sums);
  }
  return i;
}

/// `Rows` has `kBytes` and `requests`; `prefetch(i, index)`, `add(i, index, weight, sums)` and
/// `finish(sums)`; and if `is_usual()`, `add_usual(index, sums)`.
template <class Rows, class D, int kVectors>
bool pool_tile(const PoolTask& task, int first_column, int width, std::int64_t first_bag,
               std::int64_t end_bag) {
  constexpr int kAhead = kRowsAhead<Rows>;
  const D d;
  const Tile<D, kVectors> tile{first_column, width};
  const ForwardSegment& run = task.run;
  const JaggedView& batch = task.args.batch;
  const AnyView output = task.output;
  const IntArray indices(batch.indices);
  const float* weights =
      batch.per_sample_weights.empty() ? nullptr : batch.per_sample_weights.data();
  const Pooling pooling = task.args.pooling;
  const std::int64_t height = run.rows;
  const IntArray offsets(batch.offsets);

  Rows rows(task, tile);
  std::int64_t i = start_of(task, first_bag);
  const std::int64_t last = start_of(task, run.bags);
  for (std::int64_t ahead = i; first_bag == 0 && ahead < std::min(last, i + kAhead); ++ahead)
    rows.prefetch(ahead, indices[ahead]);

  const bool usual = weights == nullptr && rows.is_usual() && pooling != Pooling::none;
  const bool to_l2 = prefetches_to_l2();
  bool sound = true;
  for (std::int64_t bag = first_bag; bag < end_bag; ++bag) {
    std::array<hn::Vec<D>, kVectors> sums;
    sums.fill(hn::Zero(d));
    const std::int64_t end = pooling == Pooling::none ? i + 1 : offsets[run.first_bag + bag + 1];
    const std::int64_t length = end - i;
    tile.request(output, run.output_start + (bag + kBagsAhead) * run.output_stride);
    if (usual) {
      const auto add_from = [&](const auto* typed) HWY_ATTR __attribute__((always_inline)) {
        const std::int64_t stop = std::min(end, last - kAhead);
        return to_l2 ? add_usual<2>(rows, typed, i, stop, height, sums)
                     : add_usual<3>(rows, typed, i, stop, height, sums);
      };
      i = indices.is_wide() ? add_from(static_cast<const std::int64_t*>(batch.indices.data()))
                            : add_from(static_cast<const std::int32_t*>(batch.indices.data()));
    }
    for (; i < end; ++i) {
      if (i + kAhead < last) rows.prefetch(i + kAhead, indices[i + kAhead]);
      const Row index = indices[i];
      if (HWY_LIKELY(in_range(index, height))) {
        rows.add(i, index, weights == nullptr ? 1.0F : weights[i], sums);
      } else {
        sound = sound && index == kPruned;
      }
    }
    rows.finish(sums);
    if (pooling == Pooling::mean && length > 0) {
      const auto scale = hn::Set(d, 1.0F / static_cast<float>(length));
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) sums[v] = hn::Mul(sums[v], scale);
    }

    const std::int64_t at = run.output_start + bag * run.output_stride;
    if (output.dtype() == DType::fp32) {
      tile.template store<float>(sums, output.data(), at);
    } else if (output.dtype() == DType::fp16) {
      tile.template store<Half>(sums, output.data(), at);
    } else {
      tile.template store<BFloat16>(sums, output.data(), at);
    }
  }
  return sound;
}

template <template <class, class, int> class Rows, class Stored, class D, int... kIndex>
constexpr auto tile_kernels(std::integer_sequence<int, kIndex...> /*vectors*/) {
  return std::array{&pool_tile<Rows<Stored, D, kIndex + 1>, D, kIndex + 1>...};
}

/// Covers the row with vectors of up to `kMaxLanes` floats, `kVectors` at a time.
template <template <class, class, int> class Rows, class Stored, int kMaxLanes, int kVectors>
bool pool_tiles(const PoolTask& task) {
  using D = hn::CappedTag<float, kMaxLanes>;
  constexpr int kLanes = hn::MaxLanes(D{});
  constexpr auto kKernels =
      tile_kernels<Rows, Stored, D>(std::make_integer_sequence<int, kVectors>());

  constexpr int kColumns = kVectors * kLanes;
  const int dim = task.run.dim;
  const std::int64_t bags = task.run.bags;
  const std::int64_t lookups = start_of(task, bags) - start_of(task, 0);
  const std::int64_t turn = dim <= kColumns ? bags : ceil_div(bags, 1 + lookups / kLookupsPerTurn);

  bool sound = true;
  for (std::int64_t bag = 0; bag < bags; bag += turn) {
    for (int column = 0; column < dim; column += kColumns) {
      const int width = std::min(dim - column, kColumns);
      sound &= kKernels[ceil_div(width, kLanes) - 1](task, column, width, bag,
                                                     std::min(bags, bag + turn));
    }
  }
  return sound;
}

}  // namespace embsim::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
