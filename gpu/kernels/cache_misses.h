#pragma once

#include "gpu/kernels/block_sum.h"
#include "gpu/kernels/cache_directory.h"

// Groups a pass's distinct misses by set, with a counting sort. Each miss takes a turn at its set's
// counter as it is found. The miss with turn 0 then reserves room for the whole set, and every miss
// goes to its turn's place in that room. The order within a set depends on timing, so whoever reads
// the misses must sort them.

namespace embsim::EMBSIM_GPU {

/// A distinct id that was not in the cache.
struct alignas(16) Miss {
  LinearId id;
  std::int32_t set;
  std::int32_t turn;  ///< The misses of the same set that were found earlier.
};

/// Where one set's misses lie among the grouped ones.
struct alignas(8) MissRange {
  std::int32_t start;
  std::int32_t count;
};

/// Up to 32 of a set's misses, which one warp sorts.
struct alignas(16) MissChunk {
  MissRange of_set;
  std::int32_t set;
  std::int32_t first_turn;  ///< A multiple of 32.
};

/// The misses of one pass, as kernels see them.
struct Misses {
  struct Lengths {
    std::int32_t found, grouped, chunks;
  };

  /// Lists this thread's id if it `missed`. The whole block must call.
  __device__ void add(const Lines& lines, LinearId id, bool missed) const {
    const std::int32_t set = missed ? lines.set_of(id) : -1;
    const unsigned peers = __match_any_sync(kWholeWarp, set);
    const int before = __popc(peers & ((1U << lane_in_warp()) - 1));
    const std::int32_t first = missed && before == 0 ? atomicAdd(turns + set, __popc(peers)) : 0;
    const std::int32_t at = reserve_over_block(&lengths->found, missed ? 1 : 0);
    const std::int32_t turn = __shfl_sync(kWholeWarp, first, __ffs(peers) - 1) + before;
    if (missed) found[at] = {id, set, turn};
  }

  /// A counter for a chunk that is not its set's first. It starts at 0.
  __device__ std::int32_t* arrivals_at(MissRange of_set, std::int64_t first_turn) const {
    return arrivals + (of_set.start + first_turn) / kWarpLanes;
  }

  Lengths* lengths;
  std::int32_t* turns;  ///< By set: the turns taken so far, which are 0 between passes.
  MissRange* ranges;    ///< By set.
  Miss* found;
  LinearId* grouped;
  MissChunk* chunks;
  std::int32_t* arrivals;
  std::int64_t most_found;
  std::int64_t most_chunks;
};

/// The memory in which a directory groups its misses.
class MissGrouper {
 public:
  MissGrouper(Stream& stream, std::int64_t sets);

  /// Returns empty lists for a pass of this many lookups.
  Misses begin(GpuStream& stream, std::int64_t lookups);
  /// Fills `grouped` and `chunks`, after a kernel has added the misses.
  static void group(GpuStream& stream, const Misses& misses);

 private:
  Buffer<std::int32_t> turns_;
  Buffer<MissRange> ranges_;
};

}  // namespace embsim::EMBSIM_GPU
