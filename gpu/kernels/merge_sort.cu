#include "gpu/kernels/merge_sort.h"

// A merge sort in one kernel, for keys that are too wide for a radix sort, and whose count only the
// device knows. A block writes one tile of one pass. Pass 0 sorts each tile in shared memory. Pass
// p merges pairs of runs into runs of 2^p tiles: two warps find where the block's tile starts and
// ends on the merge path, and the block merges those two pieces in shared memory. Blocks take their
// tiles by ticket, pass after pass, so the blocks that one waits for have all started.

namespace embsim::EMBSIM_GPU {
namespace {

constexpr int kKeysEach = 4;  ///< The keys of each thread.
constexpr int kTile = kKeysEach * kBlockThreads;

/// The passes that follow pass 0.
__host__ __device__ int merges_for(int tiles) {
  int merges = 0;
  while ((1 << merges) < tiles) ++merges;
  return merges;
}

/// Two sorted runs that adjoin.
struct RunPair {
  int first, middle, end;
};

/// Merges runs within the first `size` keys of a tile, where `pair_of(i)` gives the two runs around
/// key i. Each key finds by bisection how many of the other run precede it. The whole block calls.
template <class PairOf>
__device__ void merge_in_tile(WideKey* tile, int size, const PairOf& pair_of) {
  WideKey keys[kKeysEach] = {};
  int places[kKeysEach] = {};
#pragma unroll
  for (int k = 0; k < kKeysEach; ++k) {
    const int i = k * kBlockThreads + static_cast<int>(threadIdx.x);
    if (i >= size) continue;
    // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): `size` is at most `kTile`.
    const WideKey key = keys[k] = tile[i];
    const RunPair pair = pair_of(i);
    const bool is_left = i < pair.middle;  // Of two equal keys, the left one goes first.
    const int passed = last_started(is_left ? pair.middle : pair.first,
                                    is_left ? pair.end : pair.middle, [&](int end) {
                                      const WideKey other = tile[end - 1];
                                      return is_left ? other < key : !(key < other);
                                    });
    places[k] = i + passed - pair.middle;
  }
  __syncthreads();
#pragma unroll
  for (int k = 0; k < kKeysEach; ++k) {
    if (k * kBlockThreads + static_cast<int>(threadIdx.x) < size) tile[places[k]] = keys[k];
  }
  __syncthreads();
}

/// Where the left run has got to, once `merged` keys of the pair have been merged. The whole warp
/// calls, and tries 32 places at a time.
__device__ int merge_path(const WideKey* keys, RunPair pair, int merged) {
  int low = std::max(0, merged - (pair.end - pair.middle));
  int high = std::min(merged, pair.middle - pair.first);
  while (low < high) {
    const int step = ceil_div(high - low, kWarpLanes);
    const int left = low + lane_in_warp() * step;
    const bool is_merged =
        left < high && !(keys[pair.middle + merged - 1 - left] < keys[pair.first + left]);
    const int passed = __popc(__ballot_sync(kWholeWarp, is_merged));
    high = std::min(high, low + passed * step);
    if (passed > 0) low += (passed - 1) * step + 1;
  }
  return pair.first + low;
}

/// Fills a tile with `size` keys, of which key i is `keys[source_of(i)]`. The whole block calls.
template <class SourceOf>
__device__ void load_tile(WideKey* tile, int size, const WideKey* keys, const SourceOf& source_of) {
  WideKey loaded[kKeysEach];
#pragma unroll
  for (int k = 0; k < kKeysEach; ++k)
    loaded[k] =
        keys[source_of(std::min(k * kBlockThreads + static_cast<int>(threadIdx.x), size - 1))];
#pragma unroll
  for (int k = 0; k < kKeysEach; ++k) tile[k * kBlockThreads + threadIdx.x] = loaded[k];
  __syncthreads();
}

/// `progress` starts as zeros. Its first word deals the tickets. Then it counts, for each pass and
/// each run that the next pass makes, the tiles that have been written.
EMBSIM_KERNEL merge_sort_kernel(WideKey* keys, WideKey* spare, int most, const std::int32_t* given,
                                int* progress) {
  __shared__ WideKey tile[kTile];
  __shared__ int ticket, left_ends[2];
  const int count = given == nullptr ? most : *given;
  const int tiles = ceil_div(count, kTile);
  const int merges = merges_for(tiles);
  if (static_cast<int>(blockIdx.x) >= tiles * (merges + 1)) return;
  if (threadIdx.x == 0) ticket = atomicAdd(progress, 1);
  __syncthreads();
  const int pass = ticket / tiles;
  const int number = ticket % tiles;
  const int first = number * kTile;
  const int size = std::min(int{kTile}, count - first);
  const bool ends_in_keys = (merges - pass) % 2 == 0;
  const auto written = [&](int in_pass) {
    return progress + (1 + in_pass * tiles + (number >> (in_pass + 1)));
  };

  if (pass == 0) {
    load_tile(tile, size, keys, [&](int i) { return first + i; });
    for (int run = 1; run < size; run *= 2) {
      merge_in_tile(tile, size, [&](int i) {
        const int start = i & -(2 * run);
        return RunPair{start, std::min(start + run, size), std::min(start + 2 * run, size)};
      });
    }
  } else {
    const int run = kTile << (pass - 1);
    const int start = first & -(2 * run);
    const RunPair pair{start, std::min(start + run, count), std::min(start + 2 * run, count)};
    if (threadIdx.x == 0) {
      while (load_volatile(written(pass - 1)) < ceil_div(pair.end - start, kTile)) continue;
      __threadfence();
    }
    __syncthreads();
    const WideKey* from = ends_in_keys ? spare : keys;
    if (const int warp = static_cast<int>(threadIdx.x / kWarpLanes); warp < 2) {
      const int left_end = merge_path(from, pair, first - start + warp * size);
      if (lane_in_warp() == 0) left_ends[warp] = left_end;
    }
    __syncthreads();
    const int left = left_ends[0];
    const int lefts = left_ends[1] - left;
    const int right = pair.middle + (first - left);
    load_tile(tile, size, from, [&](int i) { return i < lefts ? left + i : right + (i - lefts); });
    merge_in_tile(tile, size, [&](int /*i*/) { return RunPair{0, lefts, size}; });
  }

  WideKey* to = ends_in_keys ? keys : spare;
  for (int i = static_cast<int>(threadIdx.x); i < size; i += kBlockThreads) to[first + i] = tile[i];
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence();
    atomicAdd(written(pass), 1);
  }
}

struct MergeSortWorkspace {
  const Backend& backend;
  Buffer<WideKey> spare{backend};
  Buffer<int> progress{backend};
};

}  // namespace

void merge_sort(GpuStream& stream, View<WideKey> keys, const std::int32_t* count) {
  auto& scratch = stream.workspace<MergeSortWorkspace>();
  const auto most = static_cast<int>(keys.size());
  const int tiles = ceil_div(most, kTile);
  const int blocks = tiles * (merges_for(tiles) + 1);
  stream.fill(scratch.progress.resize(1 + blocks), 0);
  stream.launch("merge_sort", merge_sort_kernel, blocks, keys.data(),
                scratch.spare.resize(most).data(), most, count, scratch.progress.data());
}

}  // namespace embsim::EMBSIM_GPU
