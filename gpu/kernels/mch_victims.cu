#include "gpu/kernels/mch_contest.h"

// The second stage of `mch_update` finds each bucket's worst residents by radix select, so that
// only those are sorted. A resident's key is its score above its place from the bucket's end, which
// makes all keys of a bucket differ. Each pass settles 8 more bits of the last key that is
// selected. A block counts the digits of one tile of one bucket in shared memory, and the last
// block of the bucket to finish chooses the digit. A bucket whose selection is settled skips the
// other passes.

namespace embsim::EMBSIM_GPU {
namespace {

constexpr int kDigitBits = 8;
constexpr int kDigits = 1 << kDigitBits;
static_assert(kDigits == kBlockThreads, "a thread has the count of one digit");
constexpr int kScoreBits = 31;
constexpr int kKeysEach = kSelectTile / kBlockThreads;
constexpr std::uint64_t kNoKey = ~std::uint64_t{0};

/// How far one bucket's selection has got.
struct Selection {
  /// While keys are wanted, the leading digits of the last key to select. Then the least key that
  /// is not selected.
  std::uint64_t bound;
  int wanted;   ///< How many of the keys with those digits are to be selected.
  int counted;  ///< The tiles that have finished this pass.
  int listed;   ///< The victims that have been written.
};

struct RadixSelect {
  MchContest contest;
  const std::uint32_t* scores;  ///< By entry.
  int place_bits;
  Selection* selections;  ///< By bucket.
  /// The counts of the digits in each bucket of several tiles, which are 0 between passes. Such a
  /// bucket has the row `first_entry / kSelectTile`, which no other can have.
  int* histograms;
};

/// The entries that one block reads.
struct Tile {
  __device__ explicit Tile(const MchContest& contest) {
    const ContestedTable& map = contest.table_with<&MchExtents::tiles>(blockIdx.x);
    const auto tiles_each =
        static_cast<int>(ceil_div<std::int64_t>(map.layout.slots.size(0), kSelectTile));
    const int in_map = static_cast<int>(blockIdx.x) - map.before.tiles;
    bucket = map.before.buckets + in_map / tiles_each;
    first = in_map % tiles_each * kSelectTile;
    first_entry = contest.buckets[bucket].first_entry;
    open = contest.buckets[bucket].open;
  }

  /// The place in the bucket of this thread's k-th entry.
  __device__ int entry(int k) const {
    return first + k * kBlockThreads + static_cast<int>(threadIdx.x);
  }

  /// Loads this thread's keys, with `kNoKey` beyond the bucket. The tile is not empty.
  __device__ void load(const RadixSelect& select, std::uint64_t (&keys)[kKeysEach]) const {
#pragma unroll
    for (int k = 0; k < kKeysEach; ++k) {
      const std::uint64_t score = select.scores[first_entry + std::min(entry(k), open - 1)];
      keys[k] = entry(k) < open ? score << select.place_bits | (open - 1 - entry(k)) : kNoKey;
    }
  }

  int bucket, first, first_entry, open;
};

/// Writes each entry's score, and starts each bucket's selection. No newcomer's score exceeds 31
/// bits, so a resident's can be cut off there.
EMBSIM_KERNEL mch_score_kernel(MchContest contest, std::uint32_t* scores, Selection* selections) {
  const std::int64_t i = thread_in_grid();
  if (i < contest.all.buckets) {
    const ContestedBucket& bucket = contest.buckets[i];
    selections[i] = {0, std::min(bucket.end_newcomer - bucket.first_newcomer, bucket.open), 0, 0};
  }
  if (i >= contest.all.entries) return;
  const ContestedTable& map = contest.table_with<&MchExtents::entries>(i);
  const std::int64_t at = i - map.before.entries;
  const std::int64_t score =
      portable::MchScore(map)(map.entries.counts[at], map.entries.last_steps[at]);
  scores[i] = static_cast<std::uint32_t>(
      std::clamp<std::int64_t>(score, 0, std::int64_t{portable::kMost31Bits}));
}

/// Adds a tile's count of this thread's digit to its bucket's. The last of the bucket's `tiles`
/// blocks gets true, and the bucket's count in `count`. The whole block calls.
__device__ bool add_to_bucket(int* histogram, int* counted, int tiles, int& count) {
  if (count != 0) atomicAdd(histogram + threadIdx.x, count);
  __threadfence();
  __syncthreads();
  bool is_last = false;
  if (threadIdx.x == 0) {
    __threadfence();
    is_last = atomicAdd(counted, 1) == tiles - 1;
    __threadfence();
  }
  if (__syncthreads_count(is_last) == 0) return false;
  if (threadIdx.x == 0) atomicExch(counted, 0);
  count = atomicExch(histogram + threadIdx.x, 0);
  return true;
}

/// Settles the digit whose lowest bit is `shift`.
EMBSIM_KERNEL mch_select_kernel(RadixSelect select, int shift) {
  __shared__ int counts[kDigits], of_warp[kBlockWarps];
  const Tile tile(select.contest);
  if (tile.first >= tile.open) return;
  Selection& selection = select.selections[tile.bucket];
  const std::uint64_t leading = selection.bound;
  const int wanted = selection.wanted;
  if (wanted == 0) return;

  std::uint64_t keys[kKeysEach];
  tile.load(select, keys);
  counts[threadIdx.x] = 0;
  __syncthreads();
#pragma unroll
  for (const std::uint64_t key : keys) {
    const std::uint64_t digits = key >> shift;
    const bool is_counted = key != kNoKey && digits >> kDigitBits == leading;
    const int digit = is_counted ? static_cast<int>(digits % kDigits) : -1;
    const unsigned alike = __match_any_sync(kWholeWarp, digit);
    if (is_counted && lane_in_warp() == __ffs(alike) - 1) atomicAdd(counts + digit, __popc(alike));
  }
  __syncthreads();
  int count = counts[threadIdx.x];
  int* histogram = select.histograms + std::int64_t{tile.first_entry / kSelectTile} * kDigits;
  const int tiles = ceil_div(tile.open, kSelectTile);
  if (tiles > 1 && !add_to_bucket(histogram, &selection.counted, tiles, count)) return;

  const int warp = static_cast<int>(threadIdx.x / kWarpLanes);
  int through = inclusive_sum_over_warp(count);
  if (lane_in_warp() == kWarpLanes - 1) of_warp[warp] = through;
  __syncthreads();
  for (int other = 0; other < warp; ++other) through += of_warp[other];
  if (through < wanted || through - count >= wanted) return;
  const std::uint64_t digits = leading << kDigitBits | threadIdx.x;
  selection.bound = through == wanted ? (digits + 1) << shift : digits;
  selection.wanted = through == wanted ? 0 : wanted - (through - count);
}

/// Writes the selected residents to their bucket's range of victims, with one atomic a warp.
EMBSIM_KERNEL mch_list_victims_kernel(RadixSelect select) {
  const Tile tile(select.contest);
  Selection& selection = select.selections[tile.bucket];
  const std::uint64_t bound = selection.bound;
  if (tile.first >= tile.open || bound == 0) return;
  std::uint64_t keys[kKeysEach];
  tile.load(select, keys);
  int count = 0;
#pragma unroll
  for (const std::uint64_t key : keys) count += key < bound ? 1 : 0;
  const int through = inclusive_sum_over_warp(count);
  const bool reserves = lane_in_warp() == kWarpLanes - 1 && through > 0;
  const int before_warp =
      __shfl_sync(kWholeWarp, reserves ? atomicAdd(&selection.listed, through) : 0, kWarpLanes - 1);
  int to = select.contest.buckets[tile.bucket].first_newcomer + before_warp + through - count;
#pragma unroll
  for (int k = 0; k < kKeysEach; ++k) {
    if (keys[k] >= bound) continue;
    const auto score = static_cast<std::uint32_t>(keys[k] >> select.place_bits);
    select.contest.victims[to++] = Victim::key(tile.bucket, score, tile.entry(k));
  }
}

struct VictimsWorkspace {
  const Backend& backend;
  Buffer<std::uint32_t> scores{backend};
  Buffer<Selection> selections{backend};
  Buffer<int> histograms{backend};
};

}  // namespace

void rank_victims(GpuStream& stream, const MchContest& contest, std::int64_t largest) {
  auto& scratch = stream.workspace<VictimsWorkspace>();
  const MchExtents& all = contest.all;
  const RadixSelect select{
      contest, scratch.scores.resize(all.entries).data(), bits_for(largest),
      scratch.selections.resize(all.buckets).data(),
      scratch.histograms.resize(ceil_div<std::int64_t>(all.entries, kSelectTile) * kDigits).data()};
  stream.fill(scratch.histograms.view(), 0);
  stream.launch_threads("mch_score", mch_score_kernel, all.entries, contest, scratch.scores.data(),
                        select.selections);
  for (int pass = ceil_div(kScoreBits + select.place_bits, kDigitBits) - 1; pass >= 0; --pass)
    stream.launch("mch_select", mch_select_kernel, all.tiles, select, pass * kDigitBits);
  stream.launch("mch_list_victims", mch_list_victims_kernel, all.tiles, select);
  merge_sort(stream, {contest.victims, all.lookups, kMemory}, &contest.counts->newcomers);
}

}  // namespace embsim::EMBSIM_GPU
