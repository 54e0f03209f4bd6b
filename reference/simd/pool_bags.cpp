#include "reference/simd/pool_bags.h"

#include <algorithm>
#include <array>
#include <type_traits>
#include <utility>

#include "core/int_array.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reference/simd/pool_bags.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "reference/simd/floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace embsim::simd::HWY_NAMESPACE {
namespace {

/// A bag's sums stay in this many registers; wider rows take several passes.
constexpr int kMaxVectors = 8;
constexpr int kLineBytes = 64;
/// Enough to cover memory's latency when most rows are hot, and still only half of an L1 cache.
constexpr int kLinesAhead = 256;

/// Intel's cores and Zen 4 keep more lines in flight if they are bound for L2. Zen 5 is faster with
/// L1.
bool prefetches_to_l2() {
#if HWY_ARCH_X86
  return __builtin_cpu_is("intel") || __builtin_cpu_is("amdfam19h");
#else
  return false;
#endif
}

/// Requests `kBytes` from `first` on, which spill into one more line if they straddle.
template <int kBytes, int kLocality>
HWY_INLINE void prefetch_bytes(const char* first, bool straddles) {
#pragma GCC unroll 8
  for (int at = 0; at < kBytes; at += kLineBytes) __builtin_prefetch(first + at, 0, kLocality);
  if (straddles) __builtin_prefetch(first + kBytes - 1, 0, kLocality);
}

/// The columns that one pass covers. If the width is not a multiple of the vector's, the last
/// vector overlaps the one before it, and both compute the same values there.
struct Tile {
  int first_column;
  int last_vector;  ///< Its column, counted from `first_column`; may be negative.
};

template <class D, int kVectors, class Out>
HWY_INLINE void store_tile(const std::array<hn::Vec<D>, kVectors>& sums, Tile tile, Out* row) {
  constexpr int kLanes = hn::MaxLanes(D{});
  Out* out = row + tile.first_column;
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) {
    store_floats(sums[v], D{}, out + (v + 1 < kVectors ? v * kLanes : tile.last_vector));
  }
}

template <class D, int kVectors, class Stored>
HWY_INLINE void add_tile(hn::Vec<D> weight, const Stored* row, Tile tile,
                         std::array<hn::Vec<D>, kVectors>& sums) {
  constexpr int kLanes = hn::MaxLanes(D{});
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) {
    const auto values = load_floats(D{}, row + (v + 1 < kVectors ? v * kLanes : tile.last_vector));
    sums[v] = hn::MulAdd(weight, values, sums[v]);
  }
}

/// Lookups are bound by memory latency, so rows are requested well ahead, across bag boundaries.
template <class Stored, class D, int kVectors>
bool pool_tile(const PoolTask& task, Tile tile) {
  constexpr int kLanes = hn::MaxLanes(D{});
  constexpr int kBytes = kVectors * kLanes * static_cast<int>(sizeof(Stored));
  constexpr int kRowsAhead = kLinesAhead / ceil_div(kBytes, kLineBytes);
  const D d;
  const ForwardSegment& run = task.run;
  const ForwardArgs& args = task.args;
  const AnyView output = task.output;

  const IntArray indices(args.batch.indices);
  const IntArray offsets(args.batch.offsets);
  const float* weights = args.batch.per_sample_weights.data();
  const bool weighted = !args.batch.per_sample_weights.empty();
  const Pooling pooling = args.pooling;
  const Stored* table = static_cast<const Stored*>(run.weights) + tile.first_column;
  const std::int64_t rows = run.rows;
  const std::int64_t dim = run.dim;
  // The only type besides the table's own that its lines can have.
  using Other = std::conditional_t<std::is_same_v<Stored, float>, Half, float>;
  const CachedRows cache = task.cache;
  const bool lines_differ = cache.lines.dtype != run.dtype;
  const auto tile_of_line = [&](CacheLine line) {
    return row_of(cache.lines[line].data, cache.lines.dtype, tile.first_column, 1).data;
  };
  const auto start_of = [&](std::int64_t bag) {
    return pooling == Pooling::none ? run.first_bag + bag : offsets[run.first_bag + bag];
  };

  const auto address = reinterpret_cast<std::uintptr_t>(table);
  const std::uintptr_t row_bytes = dim * sizeof(Stored);
  const bool straddles = (address | row_bytes) % std::min(kLineBytes, std::max(kBytes, 1)) != 0;
  const bool to_l2 = prefetches_to_l2();
  // g++ takes a function that only prefetches for one without effect, and drops calls to it.
  const auto prefetch = [&](std::int64_t i) __attribute__((always_inline)) {
    if (const CacheLine line = cache.line_of(i); line != kNotCached) {
      return prefetch_bytes<kBytes, 3>(static_cast<const char*>(tile_of_line(line)), true);
    }
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the index is unchecked, so no pointer arithmetic.
    const auto* row = reinterpret_cast<const char*>(address + indices[i] * row_bytes);
    to_l2 ? prefetch_bytes<kBytes, 2>(row, straddles) : prefetch_bytes<kBytes, 3>(row, straddles);
  };

  std::int64_t i = start_of(0);
  const std::int64_t last = start_of(run.bags);
  for (std::int64_t ahead = i; ahead < std::min(last, i + kRowsAhead); ++ahead) prefetch(ahead);

  bool sound = true;
  for (std::int64_t bag = 0; bag < run.bags; ++bag) {
    std::array<hn::Vec<D>, kVectors> sums;
    sums.fill(hn::Zero(d));
    const std::int64_t end = start_of(bag + 1);
    const std::int64_t length = end - i;
    for (; i < end; ++i) {
      if (i + kRowsAhead < last) prefetch(i + kRowsAhead);
      const Row index = indices[i];
      if (HWY_UNLIKELY(!in_range(index, rows))) {
        sound = sound && index == kPruned;
        continue;
      }
      const auto weight = hn::Set(d, weighted ? weights[i] : 1.0F);
      const CacheLine line = cache.line_of(i);
      const void* row = line == kNotCached ? table + index * dim : tile_of_line(line);
      if (HWY_UNLIKELY(line != kNotCached && lines_differ)) {
        add_tile<D, kVectors>(weight, static_cast<const Other*>(row), tile, sums);
      } else {
        add_tile<D, kVectors>(weight, static_cast<const Stored*>(row), tile, sums);
      }
    }
    if (pooling == Pooling::mean && length > 0) {
      const auto scale = hn::Set(d, 1.0F / static_cast<float>(length));
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) sums[v] = hn::Mul(sums[v], scale);
    }

    const std::int64_t at = run.output_start + bag * run.output_stride;
    if (output.dtype() == DType::fp32) {
      store_tile<D, kVectors>(sums, tile, static_cast<float*>(output.data()) + at);
    } else if (output.dtype() == DType::fp16) {
      store_tile<D, kVectors>(sums, tile, static_cast<Half*>(output.data()) + at);
    } else {
      store_tile<D, kVectors>(sums, tile, static_cast<BFloat16*>(output.data()) + at);
    }
  }
  return sound;
}

template <class Stored, class D, int... kIndex>
constexpr auto tile_kernels(std::integer_sequence<int, kIndex...> /*vectors*/) {
  return std::array{&pool_tile<Stored, D, kIndex + 1>...};
}

/// Covers the row with vectors of up to `kMaxLanes` floats, `kVectors` at a time.
template <class Stored, int kMaxLanes, int kVectors>
bool pool_tiles(const PoolTask& task) {
  using D = hn::CappedTag<float, kMaxLanes>;
  constexpr int kLanes = hn::MaxLanes(D{});
  constexpr auto kKernels = tile_kernels<Stored, D>(std::make_integer_sequence<int, kVectors>());

  bool sound = true;
  for (int column = 0; column < task.run.dim; column += kVectors * kLanes) {
    const int width = std::min(task.run.dim - column, kVectors * kLanes);
    sound &= kKernels[ceil_div(width, kLanes) - 1](task, {column, width - kLanes});
  }
  return sound;
}

template <class Stored>
bool pool_stored(const PoolTask& task) {
  if (task.run.dim >= 16) return pool_tiles<Stored, 16, kMaxVectors>(task);
  if (task.run.dim >= 4) return pool_tiles<Stored, 4, 4>(task);
  return pool_tiles<Stored, 1, 3>(task);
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

bool pool_bags(const PoolTask& task) { return HWY_DYNAMIC_DISPATCH(pool_bags)(task); }

}  // namespace embsim::simd
#endif
