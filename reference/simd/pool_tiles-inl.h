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

#include "reference/simd/floats-inl.h"
#include "reference/simd/line_requests.h"
#include "reference/simd/pool_bags.h"

HWY_BEFORE_NAMESPACE();
namespace embsim::simd::HWY_NAMESPACE {

/// A bag's sums stay in this many registers; wider rows take several passes.
inline constexpr int kMaxVectors = 8;
/// The passes take turns after about this many lookups, so that a row's parts are fetched together.
inline constexpr int kLookupsPerTurn = 64;
/// Rows are asked for this many lines ahead. That covers memory's latency even when most rows are
/// hot, and is still only half of an L1 cache.
inline constexpr int kLinesAhead = 256;
inline constexpr int kBagsAhead = 4;

/// The columns that one pass covers, as `kBlocks` blocks of `kBlockVectors` vectors. If the width
/// is not a multiple of a block's, the last block overlaps the one before it, and both compute the
/// same values there.
template <class Vector, int kBlocks, int kBlockVectors>
struct Tile {
  using D = Vector;
  static constexpr int kLanes = hn::MaxLanes(D{});
  static constexpr int kVectors = kBlocks * kBlockVectors;
  static constexpr int kPerBlock = kBlockVectors;
  using Sums = std::array<hn::Vec<D>, kVectors>;

  /// Counted from `first_column`. Those of the last block may be negative.
  HWY_INLINE std::ptrdiff_t column_of(int v) const {
    const std::ptrdiff_t column = std::ptrdiff_t{v} * kLanes;
    return v + kBlockVectors < kVectors ? column
                                        : column + width - std::ptrdiff_t{kVectors} * kLanes;
  }

  template <class Out>
  HWY_INLINE void store(const Sums& sums, std::byte* output) const {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v)
      store_floats(sums[v], D{}, reinterpret_cast<Out*>(output) + column_of(v));
  }

  int first_column;
  int width;
};

template <class Rows>
inline constexpr int kRowsAhead = std::min(kMostRowsAhead,
                                           kLinesAhead / ceil_div(Rows::kBytes, kLineBytes));

/// Adds the lookups in [first, end) to `sums`. Each instruction that this loop can do without lets
/// the processor wait for more rows at once, so the hint is chosen outside it.
template <int kLocality, bool kIsWeighted, class Rows>
HWY_INLINE void add_rows(Rows& rows, const RowAddress* addresses, const float* weights,
                         std::int64_t first, std::int64_t end, typename Rows::Sums& sums) {
  for (std::int64_t i = first; i < end; ++i) {
    rows.request.template of<kLocality>(addresses[i + kRowsAhead<Rows>]);
    rows.add(addresses[i], kIsWeighted ? weights[i] : 1, sums);
  }
}

/// Pools a tile of some of a task's bags. `Rows` has its `TileType`; `kBytes`, which is about how
/// much it reads of a row; its `request`; and `add(address, weight, sums)` and `finish(sums)`.
template <class Rows, bool kIsWeighted>
void pool_tile(const PoolTask& task, int first_column, int width, std::int64_t first_bag,
               std::int64_t end_bag) {
  using TileType = typename Rows::TileType;
  using D = typename TileType::D;
  constexpr int kOutputBytes = TileType::kVectors * TileType::kLanes * sizeof(float);
  const TileType tile{first_column, width};
  Rows rows(task.run, tile);
  const std::int32_t* const ends = task.ends;
  const RowAddress* const addresses = task.rows;
  const float* const weights = task.weights;
  const bool is_mean = task.is_mean;
  const bool to_l2 = prefetches_to_l2();
  const DType type = task.output.dtype();
  const std::int64_t stride = task.run.output_stride * size_of(type);
  std::byte* output = static_cast<std::byte*>(task.output.data()) + first_bag * stride +
                      (task.run.output_start + first_column) * size_of(type);

  // A group's first rows are few, so their hint does not matter.
  for (int i = 0; task.is_first && first_bag == 0 && i < kRowsAhead<Rows>; ++i)
    rows.request.template of<2>(addresses[i]);
  std::int64_t i = first_bag == 0 ? 0 : ends[first_bag - 1];
  for (std::int64_t bag = first_bag; bag < end_bag; ++bag, output += stride) {
    // A table's outputs lie too far apart for the processor to see them coming.
    request_lines<kOutputBytes>(reinterpret_cast<std::uintptr_t>(output) + kBagsAhead * stride);
    typename TileType::Sums sums;
    sums.fill(hn::Zero(D{}));
    const std::int64_t end = ends[bag];
    const std::int64_t length = end - i;
    if (to_l2) {
      add_rows<2, kIsWeighted>(rows, addresses, weights, i, end, sums);
    } else {
      add_rows<3, kIsWeighted>(rows, addresses, weights, i, end, sums);
    }
    i = end;
    rows.finish(sums);
    if (is_mean && length > 0) {
      const auto scale = hn::Set(D{}, 1.0F / static_cast<float>(length));
#pragma GCC unroll 8
      for (auto& sum : sums) sum = hn::Mul(sum, scale);
    }
    if (HWY_LIKELY(type == DType::fp32)) {
      tile.template store<float>(sums, output);
    } else if (type == DType::fp16) {
      tile.template store<Half>(sums, output);
    } else {
      tile.template store<BFloat16>(sums, output);
    }
  }
}

template <template <class, class> class Rows, class Stored, class D, int kPerBlock,
          bool kIsWeighted, int... kIndex>
constexpr auto tile_kernels(std::integer_sequence<int, kIndex...> /*blocks*/) {
  return std::array{&pool_tile<Rows<Stored, Tile<D, kIndex + 1, kPerBlock>>, kIsWeighted>...};
}

/// Covers the rows with vectors of up to `kMaxLanes` floats, in blocks of `kBlockColumns` or else
/// of one vector. A row is at least one block wide, and a pass takes at most `kMostVectors`.
template <template <class, class> class Rows, class Stored, int kMaxLanes, int kMostVectors,
          int kBlockColumns = 0>
void pool_tiles(const PoolTask& task) {
  using D = hn::CappedTag<float, kMaxLanes>;
  constexpr int kLanes = hn::MaxLanes(D{});
  constexpr int kPerBlock = kLanes < 8 ? 1 : std::max(1, kBlockColumns / kLanes);
  constexpr auto kEach = std::make_integer_sequence<int, kMostVectors / kPerBlock>();
  static constexpr auto kPlain = tile_kernels<Rows, Stored, D, kPerBlock, false>(kEach);
  static constexpr auto kWeighted = tile_kernels<Rows, Stored, D, kPerBlock, true>(kEach);
  const auto& kernels = task.weights == nullptr ? kPlain : kWeighted;

  constexpr int kColumns = kMostVectors * kLanes;
  const int dim = task.run.dim;
  const std::int64_t bags = task.run.bags;
  const std::int64_t turn =
      dim <= kColumns ? bags : ceil_div(bags, 1 + task.run.lookups / kLookupsPerTurn);
  for (std::int64_t bag = 0; bag < bags; bag += turn) {
    for (int column = 0; column < dim; column += kColumns) {
      const int width = std::min(dim - column, kColumns);
      kernels[ceil_div(width, kPerBlock * kLanes) - 1](task, column, width, bag,
                                                       std::min(bags, bag + turn));
    }
  }
}

}  // namespace embsim::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
