#pragma once

#include <cstdint>

#include "gpu/kernels/stream.h"

// A prefix sum in one kernel, with the work before and after it fused in. Each block takes the next
// tile by a ticket, so the tiles before its own have all started. It publishes its tile's sum, and
// then its first warp looks back over 32 earlier tiles at a time, until one knows its whole prefix.
// This is Merrill and Garland's decoupled look-back.

namespace embsim::EMBSIM_GPU {

/// A value of a scan. Sums must stay below 2^62, so one value can hold two counts of 31 bits.
using ScanValue = unsigned long long;

inline constexpr int kScanItems = 4;  ///< The positions of each thread.
inline constexpr int kScanTile = kScanItems * kBlockThreads;

/// What the tiles of a scan tell each other, in a word each. All words start at 0.
struct TileSums {
  static constexpr ScanValue kOwnSum = ScanValue{1} << 62;  ///< Marks the sum of one tile.
  static constexpr ScanValue kPrefix = ScanValue{1} << 63;  ///< Marks the sum up to a tile's end.

  /// Publishes a tile's `sum`, and returns the sum of all earlier tiles. The whole warp calls.
  __device__ ScanValue sum_before(std::int64_t tile, ScanValue sum) const {
    if (lane_in_warp() == 0) store_volatile(words + tile, sum | kOwnSum);
    ScanValue before = 0;
    for (std::int64_t other = tile - 1 - lane_in_warp();; other -= kWarpLanes) {
      ScanValue word = other < 0 ? kPrefix : 0;
      while (word == 0) word = load_volatile(words + other);
      const int nearest_prefix = __ffs(__ballot_sync(kWholeWarp, (word & kPrefix) != 0));
      const bool counts = nearest_prefix == 0 || lane_in_warp() < nearest_prefix;
      before += sum_over_warp(counts ? word & (kOwnSum - 1) : 0);
      if (nearest_prefix != 0) break;
    }
    if (lane_in_warp() == 0) store_volatile(words + tile, (before + sum) | kPrefix);
    return before;
  }

  ScanValue* tickets;
  ScanValue* words;
};

/// A warp has a run of `kScanItems` times 32 positions, and its lanes take neighbouring ones.
template <class Load, class Store>
EMBSIM_KERNEL scan_kernel(std::int64_t count, Load load, Store store, TileSums tiles) {
  __shared__ ScanValue ticket, before_tile, of_warp[kBlockWarps];
  if (threadIdx.x == 0) ticket = atomicAdd(tiles.tickets, 1);
  __syncthreads();
  const auto tile = static_cast<std::int64_t>(ticket);
  const int warp = static_cast<int>(threadIdx.x / kWarpLanes);
  const std::int64_t first = (tile * kBlockWarps + warp) * kScanItems * kWarpLanes + lane_in_warp();

  ScanValue values[kScanItems], before[kScanItems], total = 0;
#pragma unroll
  for (int k = 0; k < kScanItems; ++k) {
    const std::int64_t i = first + std::int64_t{k} * kWarpLanes;
    values[k] = i < count ? load(i) : 0;
  }
#pragma unroll
  for (int k = 0; k < kScanItems; ++k) {
    const ScanValue through = total + inclusive_sum_over_warp(values[k]);
    before[k] = through - values[k];
    total = __shfl_sync(kWholeWarp, through, kWarpLanes - 1);
  }
  if (lane_in_warp() == 0) of_warp[warp] = total;
  __syncthreads();
  if (warp == 0) {
    const ScanValue own = lane_in_warp() < kBlockWarps ? of_warp[lane_in_warp()] : 0;
    const ScanValue earlier = tiles.sum_before(tile, sum_over_warp(own));
    if (lane_in_warp() == 0) before_tile = earlier;
  }
  __syncthreads();

  ScanValue base = before_tile;
  for (int other = 0; other < warp; ++other) base += of_warp[other];
#pragma unroll
  for (int k = 0; k < kScanItems; ++k) {
    const std::int64_t i = first + std::int64_t{k} * kWarpLanes;
    if (i < count) store(i, base + before[k], values[k]);
  }
}

struct ScanWorkspace {
  const Backend& backend;
  Buffer<ScanValue> words{backend};
};

/// For each i in [0, count), calls `value = load(i)` and later `store(i, before, value)`, where
/// `before` is the sum of the values of all lower positions. `count` is at least 1.
template <class Load, class Store>
void scan(GpuStream& stream, const char* name, std::int64_t count, const Load& load,
          const Store& store) {
  const auto tiles = ceil_div<std::int64_t>(count, kScanTile);
  const View<ScanValue> words = stream.workspace<ScanWorkspace>().words.resize(1 + tiles);
  stream.fill(words, 0);
  stream.launch(name, scan_kernel<Load, Store>, tiles, count, load, store,
                TileSums{words.data(), words.data() + 1});
}

}  // namespace embsim::EMBSIM_GPU
