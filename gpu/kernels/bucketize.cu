#include "core/portable/bucketize.h"

#include <algorithm>
#include <limits>

#include "gpu/kernels/block_sum.h"
#include "gpu/kernels/jagged.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/scan.h"

// A stable counting sort by rank, in four kernels that know nothing of the bags' lengths. A block
// takes a tile of 2,048 ids, sorts it by rank in shared memory, and counts each rank's run. A scan
// of those counts, rank after rank, says where each run goes. A block then writes its tile in the
// sorted order, so that neighbouring lanes store to neighbouring addresses. Last, a thread takes
// one bag of one rank, and finds its offset in the run of the tile in which that bag starts.

namespace embsim::EMBSIM_GPU {
namespace {

constexpr int kItems = 8;  ///< The ids of each thread.
constexpr int kTile = kItems * kBlockThreads;
constexpr int kDigitBits = 8;
constexpr int kDigits = 1 << kDigitBits;
static_assert(kDigits == kBlockThreads);

/// An id's rank and its position in its tile, in one word so that they move together.
struct Ranked {
  __device__ static Ranked of(int rank, int position) { return {rank * kTile + position}; }
  __device__ int rank() const { return static_cast<int>(static_cast<unsigned>(word) / kTile); }
  __device__ int position() const { return word & (kTile - 1); }

  std::int32_t word;
};
static_assert(std::int64_t{Buckets::kMost} * kTile <= std::numeric_limits<std::int32_t>::max());

/// One place of a sorted tile.
struct alignas(8) Sorted {
  Ranked id;
  std::int32_t in_run;  ///< The tile's earlier ids of the same rank.
};

struct Feature {
  std::int64_t first_bag;
  portable::Route route;

  bool operator==(const Feature&) const = default;
};

struct BucketizeParams {
  /// The run of a rank in a tile: first its length, and after the scan its start in the output.
  __device__ std::int32_t& run(std::int64_t rank, std::int64_t tile) const {
    return runs[rank * tiles + tile];
  }

  const Feature* features;
  int feature_count;
  int ranks;
  Jagged batch;
  std::int64_t bags;
  std::int64_t tiles;
  std::int32_t* runs;
  Sorted* sorted;
  std::uint16_t* origins;  ///< By place in the output: the id's position in its tile.
  Bucketized out;
};

/// The ids of this block.
struct Tile {
  __device__ explicit Tile(const BucketizeParams& params)
      : first(std::int64_t{blockIdx.x} * kTile),
        size(static_cast<int>(std::min(params.batch.indices.size() - first, std::int64_t{kTile}))) {
  }

  /// The place of a thread's k-th item. A warp has a run of places, and its lanes take neighbours.
  __device__ static int place(int k) {
    return (static_cast<int>(threadIdx.x / kWarpLanes) * kItems + k) * kWarpLanes + lane_in_warp();
  }

  std::int64_t first;
  int size;
};

/// Gives the route of each id of a tile. A thread's ids seldom belong to two features, so it keeps
/// the last route in registers. The whole block builds it.
class Routes {
 public:
  __device__ Routes(const BucketizeParams& params, const Tile& tile)
      : finder_(params.features, params.feature_count, params.batch.offsets, tile.first,
                tile.first + tile.size - 1) {}

  __device__ const portable::Route& at(std::int64_t position) {
    if (const Feature* feature = &finder_.at(position); feature != last_) {
      last_ = feature;
      route_ = feature->route;
    }
    return route_;
  }

 private:
  FeatureFinder<Feature> finder_;
  const Feature* last_ = nullptr;
  portable::Route route_{};
};

/// One pass of a stable radix sort, by the digit of the rank at `shift`. The result is both in the
/// threads' `ids` and in the shared array `sorted`. The whole block must call.
__device__ void sort_by_digit(Ranked (&ids)[kItems], int shift, Ranked* sorted) {
  __shared__ std::int32_t counts[kBlockWarps][kDigits];
  std::int32_t* of_warp = counts[threadIdx.x / kWarpLanes];
  for (int digit = lane_in_warp(); digit < kDigits; digit += kWarpLanes) of_warp[digit] = 0;
  const auto digit_of = [&](int k) { return ids[k].rank() >> shift & (kDigits - 1); };

  std::int32_t in_warp[kItems];
#pragma unroll
  for (int k = 0; k < kItems; ++k) {
    const unsigned peers = __match_any_sync(kWholeWarp, digit_of(k));
    const int before = __popc(peers & ((1U << lane_in_warp()) - 1));
    __syncwarp();
    in_warp[k] = of_warp[digit_of(k)] + before;
    __syncwarp();
    if (before == 0) of_warp[digit_of(k)] = in_warp[k] + __popc(peers);
  }
  __syncthreads();

  // A thread takes one digit, and turns each warp's count of it into that warp's first place.
  std::int32_t total = 0;
  for (const auto& of_digit : counts) total += of_digit[threadIdx.x];
  std::int32_t start = exclusive_sum_over_block(total);
  for (auto& of_digit : counts) {
    const std::int32_t count = of_digit[threadIdx.x];
    of_digit[threadIdx.x] = start;
    start += count;
  }
  __syncthreads();

#pragma unroll
  for (int k = 0; k < kItems; ++k) sorted[of_warp[digit_of(k)] + in_warp[k]] = ids[k];
  __syncthreads();
#pragma unroll
  for (int k = 0; k < kItems; ++k) ids[k] = sorted[Tile::place(k)];
}

/// Writes `sorted`, and the lengths of the runs that are not empty. The places past the last id
/// take the last rank, so they stay at the end.
EMBSIM_KERNEL sort_tiles(const BucketizeParams params) {
  __shared__ Ranked sorted[kTile];
  const Tile tile(params);
  RawId raw[kItems];
#pragma unroll
  for (int k = 0; k < kItems; ++k) {
    raw[k] = params.batch.indices[tile.first + std::min(Tile::place(k), tile.size - 1)];
  }
  Routes routes(params, tile);
  Ranked ids[kItems];
#pragma unroll
  for (int k = 0; k < kItems; ++k) {
    const int at = Tile::place(k);
    const int rank = at < tile.size ? routes.at(tile.first + at).rank_of(raw[k]) : params.ranks - 1;
    ids[k] = Ranked::of(rank, at);
  }
  for (int shift = 0; shift == 0 || (params.ranks - 1) >> shift != 0; shift += kDigitBits) {
    sort_by_digit(ids, shift, sorted);
  }

  // The run in which a warp's places begin is searched for. Each later run starts among them.
  const int warp_first = Tile::place(0) - lane_in_warp();
  int run_start = last_started(
      0, warp_first, [&](int at) { return sorted[at - 1].rank() < sorted[warp_first].rank(); });
#pragma unroll
  for (int k = 0; k < kItems; ++k) {
    const int at = Tile::place(k);
    const bool starts = at == 0 || sorted[at - 1].rank() != ids[k].rank();
    const unsigned started = __ballot_sync(kWholeWarp, starts) << (kWarpLanes - 1 - lane_in_warp());
    if (started != 0) run_start = at - __clz(started);
    if (at < tile.size) {
      params.sorted[tile.first + at] = {ids[k], at - run_start};
      if (at + 1 == tile.size || sorted[at + 1].rank() != ids[k].rank()) {
        params.run(ids[k].rank(), blockIdx.x) = at + 1 - run_start;
      }
    }
    run_start = __shfl_sync(kWholeWarp, run_start, kWarpLanes - 1);
  }
}

/// Writes the ids, their weights, `origins` and `unbucketize_permute`. A tile passes through shared
/// memory between the two orders: each id comes in, and its place in the output goes back. With
/// three blocks a multiprocessor, a thread may have the 80 registers that its eight ids need.
__global__ void __launch_bounds__(kBlockThreads, 3) scatter_tiles(const BucketizeParams params) {
  __shared__ std::int64_t staged[kTile];
  __shared__ float weights[kTile];
  const Tile tile(params);
  const Jagged& batch = params.batch;
  const auto clamped = [&](int k) { return tile.first + std::min(Tile::place(k), tile.size - 1); };
  RawId raw[kItems];
  Sorted sorted[kItems];
#pragma unroll
  for (int k = 0; k < kItems; ++k) {
    sorted[k] = params.sorted[clamped(k)];
    raw[k] = batch.indices[clamped(k)];
  }
  if (batch.weights != nullptr) {
#pragma unroll
    for (int k = 0; k < kItems; ++k) weights[Tile::place(k)] = batch.weights[clamped(k)];
  }
  std::int32_t to[kItems];
#pragma unroll
  for (int k = 0; k < kItems; ++k) {
    staged[Tile::place(k)] = raw[k];
    to[k] = params.run(sorted[k].id.rank(), blockIdx.x) + sorted[k].in_run;
  }
  Routes routes(params, tile);
  __syncthreads();

#pragma unroll
  for (int k = 0; k < kItems; ++k) {
    if (Tile::place(k) >= tile.size) break;
    const int rank = sorted[k].id.rank(), from = sorted[k].id.position();
    params.out.indices[to[k]] = routes.at(tile.first + from).local_id(staged[from], rank);
    if (batch.weights != nullptr) params.out.per_sample_weights[to[k]] = weights[from];
    params.origins[to[k]] = static_cast<std::uint16_t>(from);
    staged[from] = to[k];
  }
  __syncthreads();
  for (int at = static_cast<int>(threadIdx.x); at < tile.size; at += kBlockThreads) {
    params.out.unbucketize_permute[tile.first + at] = staged[at];
  }
}

/// A rank's bag starts after that rank's ids from before the bag. A run ends where the next starts.
EMBSIM_KERNEL write_offsets(const BucketizeParams params, const FaultLog faults) {
  const std::int64_t n = params.batch.indices.size();
  const std::int64_t at = thread_in_grid();
  if (at + 1 < params.out.offsets.size()) {
    const std::int64_t rank = at / params.bags;
    const auto start = std::clamp<std::int64_t>(params.batch.offsets[at % params.bags], 0, n);
    const std::int64_t tile = std::min(start / kTile, params.tiles - 1);
    params.out.offsets[at] = last_started<std::int64_t>(
        params.run(rank, tile), params.run(rank, tile + 1),
        [&](std::int64_t end) { return tile * kTile + params.origins[end - 1] < start; });
  } else if (at + 1 == params.out.offsets.size()) {
    params.out.offsets[at] = n;
  }
  params.batch.check_offsets(n, false, faults);
}

struct BucketizeWorkspace {
  const Backend& backend;
  Buffer<std::int32_t> runs{backend};
  Buffer<Sorted> sorted{backend};
  Buffer<std::uint16_t> origins{backend};
};

}  // namespace

void block_bucketize(Stream& stream, std::span<const Blocks> blocks, int world_size,
                     const JaggedView& batch, const Bucketized& out) {
  auto& gpu = static_cast<GpuStream&>(stream);
  auto& scratch = gpu.workspace<BucketizeWorkspace>();
  const Feature* features = upload_table(gpu, batch.shape.features(), [&](int f) {
    return Feature{batch.shape.first_bag(f), portable::Route::of(blocks[f], world_size)};
  });
  const std::int64_t n = batch.indices.size();
  const auto tiles = ceil_div<std::int64_t>(n, kTile);
  const View<std::int32_t> runs = scratch.runs.resize(world_size * tiles + 1);
  const BucketizeParams params{features,
                               batch.shape.features(),
                               world_size,
                               Jagged(batch),
                               batch.shape.bags(),
                               tiles,
                               runs.data(),
                               scratch.sorted.resize(n).data(),
                               scratch.origins.resize(n).data(),
                               out};

  gpu.fill(runs, 0);
  gpu.launch("sort_tiles", sort_tiles, tiles, params);
  scan(
      gpu, "place_runs", runs.size(),
      [=] __device__(std::int64_t i) -> ScanValue { return runs[i]; },
      [=] __device__(std::int64_t i, ScanValue before, ScanValue /*length*/) {
        runs[i] = static_cast<std::int32_t>(before);
      });
  gpu.launch("scatter_tiles", scatter_tiles, tiles, params);
  gpu.launch_threads("write_offsets", write_offsets, out.offsets.size(), params, gpu.faults());
}

}  // namespace embsim::EMBSIM_GPU
