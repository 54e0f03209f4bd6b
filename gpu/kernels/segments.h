#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include "core/portable/int_array.h"
#include "core/portable/launcher.h"
#include "gpu/kernels/threads.h"

// A kernel that gives a thread to each id does the same work whatever the bags' lengths are, but
// each thread must find its bag. A block takes a tile of adjacent ids. Two warps search the offsets
// for the bags at the tile's ends, the block copies the offsets between those to shared memory, and
// each thread bisects the copy. The same search finds the features of a range of bags.

namespace embsim::EMBSIM_GPU {

inline constexpr int kTileItems = 4;  ///< The ids of each thread.
inline constexpr int kTileIds = kTileItems * kBlockThreads;

/// The blocks that cover this many ids.
inline std::int64_t tiles_for(std::int64_t ids) { return ceil_div<std::int64_t>(ids, kTileIds); }

/// The blocks that cover this many ids, and also have a thread for each of these offsets.
inline std::int64_t tiles_for(std::int64_t ids, IntArray offsets) {
  return std::max(tiles_for(ids), ceil_div<std::int64_t>(offsets.size(), kBlockThreads));
}

/// The positions that a block takes of `size` ids. Adjacent threads take adjacent ones.
struct IdTile {
  __device__ explicit IdTile(std::int64_t size)
      : first(std::int64_t{blockIdx.x} * kTileIds), last(std::min(first + kTileIds, size) - 1) {}

  __device__ bool empty() const { return last < first; }
  /// The position of this thread's item `k`, which may lie past the tile's end.
  __device__ std::int64_t at(int k) const { return first + (k * kBlockThreads + threadIdx.x); }
  __device__ bool has(int k) const { return at(k) <= last; }

  std::int64_t first;
  std::int64_t last;
};

/// The last of at most 2^31 rising `starts` that is no greater than `position`, or else 0. In each
/// round the warp reads a few evenly spaced sectors of 32 bytes. The whole warp calls.
__device__ inline int search_by_warp(IntArray starts, std::int64_t position) {
  const int sector_log2 = starts.is_wide() ? 2 : 3;
  const unsigned within_sector = (1U << sector_log2) - 1;
  unsigned low = 0;
  auto high = static_cast<unsigned>(starts.size() - 1);
  while (low < high) {
    const unsigned base = low & ~within_sector;
    const unsigned spacing = ((high - base) / kWarpLanes + 1) << sector_log2;
    const auto probe_of = [=](unsigned lane) {
      return base + (lane >> sector_log2) * spacing + (lane & within_sector);
    };
    const unsigned probe = probe_of(lane_in_warp());
    const bool has_started = starts[std::min(probe, high)] <= position;
    const unsigned started =
        __popc(__ballot_sync(kWholeWarp, probe <= low || (probe <= high && has_started)));
    low = probe_of(started - 1);
    high = std::min(high, probe_of(started) - 1);
  }
  return static_cast<int>(low);
}

/// A segment, and a position counted from that segment's start.
struct InSegment {
  int segment;
  int position;
};

/// Finds the segment of each position in a range. Segment s starts at `starts[s]`, and the last one
/// has no end. Starts that do not rise give a wrong segment, but never one outside the array.
/// Shared memory holds up to `kStaged` starts. If the range has more, it holds evenly spaced ones,
/// and a search ends in global memory.
template <int kStaged>
class SegmentFinder {
 public:
  struct Shared {
    int ends[2];
    int starts[kStaged];
  };

  /// Finds the segments of the positions `first` and `last`. The whole block calls.
  __device__ SegmentFinder(Shared& shared, IntArray starts, std::int64_t first, std::int64_t last)
      : shared_(shared), starts_(starts) {
    const unsigned warp = threadIdx.x / kWarpLanes;
    if (warp < 2) {
      const int segment = search_by_warp(starts, warp == 0 ? first : last);
      if (lane_in_warp() == 0) shared.ends[warp] = segment;
    }
    __syncthreads();
    low_ = shared.ends[0];
    high_ = std::max(low_, shared.ends[1]);
    spacing_ = (high_ - low_) / kStaged + 1;
    last_staged_ = (high_ - low_) / spacing_;
  }

  __device__ int first_segment() const { return low_; }
  __device__ int last_segment() const { return high_; }

  /// Readies `find`. The whole block calls.
  __device__ void stage() const {
    for (int first = static_cast<int>(threadIdx.x); first <= last_staged_; first += kTileIds) {
      std::int64_t loaded[kTileItems] = {};
#pragma unroll
      for (int k = 0; k < kTileItems; ++k) {
        const int s = first + k * kBlockThreads;
        if (s <= last_staged_) loaded[k] = starts_[low_ + s * spacing_];
      }
#pragma unroll
      for (int k = 0; k < kTileItems; ++k) {
        const int s = first + k * kBlockThreads;
        if (s <= last_staged_) shared_.starts[s] = narrowed(loaded[k]);
      }
    }
    __syncthreads();
  }

  /// The segment of a position. One past the range counts as in the range's last segment.
  __device__ InSegment find(std::int64_t position) const {
    const int staged =
        last_started(0, last_staged_, [&](int s) { return shared_.starts[s] <= position; });
    int segment = low_ + staged * spacing_;
    int start = shared_.starts[staged];
    if (spacing_ > 1) {
      segment += last_started(0, std::min(spacing_ - 1, high_ - segment),
                              [&](int later) { return starts_[segment + later] <= position; });
      start = narrowed(starts_[segment]);
    }
    return {segment, static_cast<int>(std::max<std::int64_t>(position - start, 0))};
  }

 private:
  __device__ static int narrowed(std::int64_t start) {
    return static_cast<int>(std::clamp<std::int64_t>(start, 0, std::numeric_limits<int>::max()));
  }

  Shared& shared_;
  IntArray starts_;
  int low_;
  int high_;
  int spacing_;
  int last_staged_;
};

/// Finds the bags of a tile's ids from the offsets. Padding lies in the segment past the last bag.
using BagFinder = SegmentFinder<4 * kTileIds>;

}  // namespace embsim::EMBSIM_GPU
