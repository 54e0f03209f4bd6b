#include <bit>

#include "gpu/kernels/operators.h"
#include "gpu/kernels/stream.h"

// A step deduplicates the batch, stamps the hits, sorts the misses by set, fills each set with one
// warp, and looks every id up again. A set has as many ways as a warp has lanes.

namespace embsim::EMBSIM_GPU {
namespace {

static_assert(kCacheWays == kWarpLanes);

constexpr int kProbesInFlight = 4;

struct Totals {
  unsigned long long distinct;  ///< With the sentinel.
  unsigned long long distinct_lookups;
  unsigned long long distinct_misses;
  unsigned long long inserted;
  unsigned long long lookups;
  unsigned long long absent_before;
  unsigned long long absent_after;
};

/// The directory as kernels see it during one step.
struct Lines {
  LinearId* tags;
  std::int64_t* stamps;
  Totals* totals;
  SetHash set_of;
  std::int32_t sets;
  LinearId sentinel;
  std::int64_t now;
};

/// The line of this lane's id, if it is a real one and is cached. The whole warp calls, and reads
/// each lane's set in turn with one coalesced load.
__device__ CacheLine find_line(const Lines& lines, LinearId id) {
  const bool real = in_range(id, lines.sentinel);
  const CacheLine first_line = real ? lines.set_of(id) * kCacheWays : 0;
  const unsigned asking = __ballot_sync(kWholeWarp, real);
  unsigned matches = 0;
  for (int turn = 0; turn < kWarpLanes && asking >> turn != 0; turn += kProbesInFlight) {
    LinearId tags[kProbesInFlight];
#pragma unroll
    for (int p = 0; p < kProbesInFlight; ++p) {
      tags[p] = lines.tags[__shfl_sync(kWholeWarp, first_line, turn + p) + lane_in_warp()];
    }
#pragma unroll
    for (int p = 0; p < kProbesInFlight; ++p) {
      const LinearId wanted = __shfl_sync(kWholeWarp, id, turn + p);
      const unsigned ways = __ballot_sync(kWholeWarp, tags[p] == wanted);
      if (lane_in_warp() == turn + p) matches = ways;
    }
  }
  return real && matches != 0 ? first_line + __ffs(matches) - 1 : kNotCached;
}

/// The batch's distinct ids. Only the device knows their number, so launches cover the capacity.
struct Distinct {
  const LinearId* ids;
  const std::int32_t* counts;
  const std::int32_t* length;
  std::int64_t capacity;
};

/// A thread a distinct id. A miss gets its set as a sort key, and all else a key past the last set.
EMBSIM_KERNEL
stamp_hits(const Lines lines, const Distinct distinct, std::int32_t* keys,
           std::int32_t* positions) {
  const std::int64_t i = thread_in_grid();
  const std::int64_t length = *distinct.length;
  if (i < distinct.capacity) {
    keys[i] = lines.sets;
    positions[i] = static_cast<std::int32_t>(i);
  }
  if (i - threadIdx.x >= length) return;

  const LinearId id = i < length ? distinct.ids[i] : lines.sentinel;
  const CacheLine line = find_line(lines, id);
  const bool real = in_range(id, lines.sentinel);
  const bool missed = real && line == kNotCached;
  if (line != kNotCached) lines.stamps[line] = lines.now;
  if (missed) keys[i] = lines.set_of(id);

  if (i == 0) lines.totals->distinct += length;
  count_over_block(&lines.totals->distinct_lookups, real);
  count_over_block(&lines.totals->distinct_misses, missed);
  add_over_block(&lines.totals->absent_before, missed ? distinct.counts[i] : 0);
}

/// One stage of FBGEMM's bitonic network, on entries of stamp * 32 + way. Equal stamps stay put.
__device__ std::int64_t exchange(std::int64_t mine, int mask) {
  const std::int64_t theirs = __shfl_xor_sync(kWholeWarp, mine, mask);
  const bool is_lower = lane_in_warp() < (lane_in_warp() ^ mask);
  const std::int64_t lower = is_lower ? mine : theirs;
  const std::int64_t upper = is_lower ? theirs : mine;
  return lower > (upper | (kCacheWays - 1)) ? theirs : mine;
}

/// Given way k's stamp in lane k, returns to lane k the entry of the k-th oldest way.
__device__ std::int64_t sort_ways(std::int64_t stamp) {
  std::int64_t entry = stamp * kCacheWays + lane_in_warp();
#pragma unroll
  for (int span = 2; span <= kCacheWays; span *= 2) {
    entry = exchange(entry, span - 1);
#pragma unroll
    for (int mask = span / 4; mask > 0; mask /= 2) entry = exchange(entry, mask);
  }
  return entry;
}

/// A thread a miss, in the order of set and then id. Each warp serves the sets whose misses start
/// among its 32, one after another: lane k puts the k-th miss in the k-th oldest line, unless this
/// batch uses that line.
EMBSIM_KERNEL
insert_misses(const Lines lines, const Distinct distinct, const std::int32_t* sets,
              const std::int32_t* positions) {
  const std::int64_t i = thread_in_grid();
  if (sets[i - threadIdx.x] == lines.sets) return;

  const std::int32_t my_set = i < distinct.capacity ? sets[i] : lines.sets;
  const bool starts_set = my_set != lines.sets && (i == 0 || sets[i - 1] != my_set);
  unsigned inserted = 0;
  for (unsigned left = __ballot_sync(kWholeWarp, starts_set); left != 0; left &= left - 1) {
    const int leader = __ffs(left) - 1;
    const std::int32_t set = __shfl_sync(kWholeWarp, my_set, leader);
    const std::int64_t miss = i + leader;
    const bool has_miss = miss < distinct.capacity && sets[miss] == set;
    const LinearId id = has_miss ? distinct.ids[positions[miss]] : 0;

    const std::int64_t victim = sort_ways(lines.stamps[set * kCacheWays + lane_in_warp()]);
    __syncwarp();  // Each stamp is read by one lane and written by another.
    if (has_miss && victim / kCacheWays != lines.now) {
      const CacheLine line = set * kCacheWays + static_cast<int>(victim % kCacheWays);
      lines.tags[line] = id;
      lines.stamps[line] = lines.now;
      ++inserted;
    }
  }
  add_over_block(&lines.totals->inserted, inserted);
}

/// A thread a lookup.
EMBSIM_KERNEL
locate(const Lines lines, const LinearId* ids, std::int64_t count, CacheLine* locations) {
  const std::int64_t i = thread_in_grid();
  const LinearId id = i < count ? ids[i] : lines.sentinel;
  const CacheLine line = find_line(lines, id);
  if (i < count && locations != nullptr) locations[i] = line;
  count_over_block(&lines.totals->lookups, id != lines.sentinel);
  count_over_block(&lines.totals->absent_after, id != lines.sentinel && line == kNotCached);
}

struct StepWorkspace {
  explicit StepWorkspace(const Backend& backend)
      : ids(backend),
        length(backend, 1),
        counts(backend),
        keys(backend),
        positions(backend),
        sorted_keys(backend),
        sorted_positions(backend) {}

  Buffer<LinearId> ids;
  Buffer<std::int32_t> length, counts, keys, positions, sorted_keys, sorted_positions;
};

class LruDirectory final : public CacheDirectory {
 public:
  LruDirectory(Stream& stream, const CacheGeometry& geometry)
      : CacheDirectory(stream.backend(), geometry),
        tags_(stream.backend(), geometry.sets * kCacheWays),
        stamps_(stream.backend(), geometry.sets * kCacheWays),
        totals_(stream.backend(), 1) {
    stream.fill(tags_.view(), 0xff);
    stream.fill(stamps_.view(), 0);
    stream.fill(totals_.view(), 0);
  }

 private:
  void do_prefetch(Stream& stream, View<const LinearId> ids, View<CacheLine> locations) override {
    auto& gpu = static_cast<GpuStream&>(stream);
    auto& scratch = gpu.workspace<StepWorkspace>();
    const std::int64_t n = ids.size();
    const auto [sets, sentinel] = geometry();
    calls_ += 1;
    requested_ += n;
    const Lines lines{tags_.data(),
                      stamps_.data(),
                      totals_.data(),
                      SetHash(sets),
                      static_cast<std::int32_t>(sets),
                      sentinel,
                      /*now=*/calls_ + 1};

    embsim::get_unique_indices(
        stream, ids, sentinel,
        {scratch.ids.resize(n), scratch.length.view(), scratch.counts.resize(n)});
    const Distinct distinct{scratch.ids.data(), scratch.counts.data(), scratch.length.data(), n};
    gpu.launch_threads("stamp_hits", stamp_hits, n, lines, distinct, scratch.keys.resize(n).data(),
                       scratch.positions.resize(n).data());
    gpu.sort_pairs(scratch.keys.view(), scratch.positions.view(), scratch.sorted_keys.resize(n),
                   scratch.sorted_positions.resize(n),
                   static_cast<int>(std::bit_width(static_cast<std::uint64_t>(sets))));
    gpu.launch_threads("insert_misses", insert_misses, n, lines, distinct,
                       scratch.sorted_keys.data(), scratch.sorted_positions.data());
    gpu.launch_threads("locate", locate, n, lines, ids.data(), n,
                       locations.empty() ? nullptr : locations.data());
  }

  CacheCounters do_counters(Stream& stream) const override {
    const Totals totals = totals_.to_host(stream).front();
    const auto count = [](unsigned long long value) { return static_cast<std::int64_t>(value); };
    return {.uvm = {.num_calls = calls_,
                    .num_requested_indices = requested_,
                    .num_unique_indices = count(totals.distinct),
                    .num_unique_misses = count(totals.distinct_misses),
                    .num_conflict_unique_misses = count(totals.distinct_misses - totals.inserted),
                    .num_conflict_misses = count(totals.absent_after)},
            .lookups = count(totals.lookups),
            .misses = count(totals.absent_before),
            .distinct_lookups = count(totals.distinct_lookups)};
  }

  Buffer<LinearId> tags_;
  Buffer<std::int64_t> stamps_;
  Buffer<Totals> totals_;
  std::int64_t calls_ = 0;
  std::int64_t requested_ = 0;
};

}  // namespace

std::unique_ptr<CacheDirectory> make_lru_directory(Stream& stream, const CacheGeometry& geometry) {
  return std::make_unique<LruDirectory>(stream, geometry);
}

}  // namespace embsim::EMBSIM_GPU
