#include "gpu/kernels/operators.h"
#include "gpu/kernels/scan.h"
#include "gpu/kernels/tags.h"

// The directory of a key-value table's cache. A warp works on one set at a time, with a lane for
// each way, so that a set's tags or stamps are one coalesced load. The first kernel finds the hits.
// The misses are then sorted by set, and the second kernel gives each set's k-th miss its k-th
// oldest line. It reads at most 32 misses of a set, however many the set has.

namespace embsim::EMBSIM_GPU {
namespace {

static_assert(kCacheWays == kWarpLanes);

constexpr int kSetsInFlight = 4;

/// Stamps the hits, and gives each miss its turn; hits sort behind all sets. One thread takes one
/// key, and a warp reads its lanes' sets together.
EMBSIM_KERNEL find_cached_keys(const KeyPlacing step, const SetHash set_of, const Keyed<> turns) {
  const std::int64_t i = thread_in_grid();
  const TableKey key = i < step.keys.size() ? load_tag(&step.keys[i]) : TableKey{};
  std::int32_t set = 0;
  if (key.valid != 0) set = step.sets != nullptr ? step.sets[i] : set_of(key.mixed());

  const unsigned asking = __ballot_sync(kWholeWarp, key.valid != 0);
  unsigned matches = 0;
  for (int first = 0; first < kWarpLanes && asking >> first != 0; first += kSetsInFlight) {
    TableKey tags[kSetsInFlight];
#pragma unroll
    for (int k = 0; k < kSetsInFlight; ++k) {
      const CacheLine line = __shfl_sync(kWholeWarp, set, first + k) * kCacheWays + lane_in_warp();
      tags[k] = load_tag(&step.tags[line]);
    }
#pragma unroll
    for (int k = 0; k < kSetsInFlight; ++k) {
      const TableKey wanted{__shfl_sync(kWholeWarp, key.key, first + k),
                            __shfl_sync(kWholeWarp, key.table, first + k), 1};
      const unsigned ways = __ballot_sync(kWholeWarp, tags[k] == wanted);
      if (lane_in_warp() == first + k) matches = ways;
    }
  }
  const bool hit = key.valid != 0 && matches != 0;
  const unsigned hits = __ballot_sync(kWholeWarp, hit);
  if (i >= step.keys.size()) return;

  if (step.hit_bits != nullptr && lane_in_warp() == 0) step.hit_bits[i / kWarpLanes] = hits;
  const CacheLine line = hit ? set * kCacheWays + __ffs(matches) - 1 : kNotCached;
  step.places[i] = {line, hit};
  if (step.now == 0) return;
  if (hit) step.stamps[line] = step.now;
  const bool missed = key.valid != 0 && !hit;
  turns.set(i, step.turn_of(missed ? set : step.tags.size() / kCacheWays, key.table));
}

/// How many ways of a set are replaced before this lane's, whose stamp is given. The whole warp
/// calls.
__device__ int rank_by_age(std::int64_t stamp) {
  const std::int64_t mine = stamp * kCacheWays + lane_in_warp();
  int rank = 0;
#pragma unroll
  for (int way = 0; way < kCacheWays; ++way) rank += __shfl_sync(kWholeWarp, mine, way) < mine;
  return rank;
}

/// Gives the sorted misses their lines. One thread looks at one miss, and each warp then serves the
/// sets whose misses start among its 32.
EMBSIM_KERNEL choose_key_victims(const KeyPlacing step, const Keyed<> sorted) {
  const std::int64_t sets = step.tags.size() / kCacheWays;
  const auto set_at = [&](std::int64_t at) {
    return static_cast<int>(in_range(at, step.keys.size()) ? sorted.keys[at] >> step.table_bits
                                                           : sets);
  };
  const std::int64_t i = thread_in_grid();
  const int my_set = set_at(i);
  const int set_before = set_at(i - 1);
  const bool starts_set = my_set != sets && my_set != set_before;
  for (unsigned left = __ballot_sync(kWholeWarp, starts_set); left != 0; left &= left - 1) {
    const int leader = __ffs(left) - 1;
    const int set = __shfl_sync(kWholeWarp, my_set, leader);
    const CacheLine line = set * kCacheWays + lane_in_warp();
    // Lane k reads the set's k-th miss, and the stamp of its k-th way.
    const std::int64_t miss = i + leader;
    const std::int64_t stamp = step.stamps[line];
    const int position = miss < step.keys.size() ? sorted.positions[miss] : -1;
    const int offered = set_at(miss) == set ? position : -1;

    const int taker = __shfl_sync(kWholeWarp, offered, rank_by_age(stamp));
    if (taker < 0 || stamp == step.now) continue;
    step.stamps[line] = step.now;
    step.tags[line] = step.keys[taker];
    step.places[taker].line = line;
  }
}

/// A scan counts the misses in its lower bits, and from this bit up those that have no line.
constexpr int kUnplacedShift = 31;

struct CountMiss : MissListing {
  __device__ ScanValue operator()(std::int64_t i) const {
    if (!has_missed(i)) return 0;
    return places[i].line == kNotCached ? (ScanValue{1} << kUnplacedShift) + 1 : 1;
  }
};

struct ListMiss : MissListing {
  __device__ static MissCounts unpack(ScanValue sum) {
    return {static_cast<std::int64_t>(sum & ((ScanValue{1} << kUnplacedShift) - 1)),
            static_cast<std::int64_t>(sum >> kUnplacedShift)};
  }

  __device__ void operator()(std::int64_t i, ScanValue before, ScanValue own) const {
    list(i, own != 0, unpack(before));
    if (i + 1 == keys.size()) *counts = unpack(before + own);
  }
};

}  // namespace

void kv_cache_populate(Stream& stream, const KeyPlacing& step) {
  auto& gpu = static_cast<GpuStream&>(stream);
  auto& sort = gpu.workspace<PairSort<>>();
  const std::int64_t n = step.keys.size();
  const std::int64_t sets = step.tags.size() / kCacheWays;
  gpu.launch_threads("find_cached_keys", find_cached_keys, n, step, SetHash(sets),
                     sort.unsorted(n));
  if (step.now == 0) return;
  const Keyed<> sorted = sort.sorted(gpu, bits_for(sets) + step.table_bits);
  gpu.launch_threads("choose_key_victims", choose_key_victims, n, step, sorted);
}

void list_misses(Stream& stream, const MissListing& listing) {
  scan(static_cast<GpuStream&>(stream), "list_misses", listing.keys.size(), CountMiss{listing},
       ListMiss{listing});
}

}  // namespace embsim::EMBSIM_GPU
