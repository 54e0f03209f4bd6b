#include "core/portable/hash_zch.h"

#include <limits>
#include <utility>

#include "core/portable/table_finder.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/stream.h"

// To find an id, 8 lanes read its probe: 8 slots at first, and then 32 at a time.
//
// To insert, one kernel finds the ids in that way, renews the known ones and lists the others. Then
// a warp takes each listed id, reads up to 128 slots at a time, and bids for the id's best slot
// that no smaller id has claimed. A bid is an `atomicMin` of the id. If it displaces a larger id,
// the warp goes on with that one. This is Gale and Shapley's deferred acceptance: in whatever order
// the bids come, it ends with the claims that inserting in ascending order would give. Equal ids
// need no sort, since a warp stops when it meets its own id's claim. A last kernel turns claims
// into owners.

namespace embsim::EMBSIM_GPU {
namespace {

using portable::Probe;
using portable::TableFinder;

constexpr int kFindLanes = 8;  ///< The lanes that find one id.
constexpr int kSlotsEach = 4;  ///< The slots that a lane reads at once.

/// Gives each lane the least `value` in its group of `kLanes`. The whole warp calls.
template <int kLanes, class T>
__device__ T least_over(T value) {
  for (int distance = kLanes / 2; distance > 0; distance /= 2)
    value = std::min(value, __shfl_xor_sync(kWholeWarp, value, distance));
  return value;
}

/// The slot of a group's id, or -1. The whole warp calls, also the groups that do not search.
__device__ Row find_slot(const RawId* held, const Probe& probe, RawId id, bool searches) {
  constexpr int kNoEnd = std::numeric_limits<int>::max();
  const int lane = lane_in_warp() % kFindLanes;
  Row row = -1;
  for (int first = 0, reach = kFindLanes; __any_sync(kWholeWarp, searches);
       reach = kSlotsEach * kFindLanes) {
    // The search ends at the id or at an empty slot. This is twice that place, plus 1 for the id.
    int end = kNoEnd;
    const int last = searches ? std::min(reach, static_cast<int>(probe.length()) - first) - 1 : 0;
    if (searches) {
#pragma unroll
      for (int k = 0; k < kSlotsEach; ++k) {
        const int place = std::min(k * kFindLanes + lane, last);
        const RawId owner = held[probe[first + place]];
        end = std::min(end, owner == kHashEmpty ? 2 * place : owner == id ? 2 * place + 1 : kNoEnd);
      }
    }
    end = least_over<kFindLanes>(end);
    if (end != kNoEnd && end % 2 == 1) row = probe[first + end / 2];
    first += last + 1;
    searches = searches && end == kNoEnd && first < probe.length();
  }
  return row;
}

/// The position of the batch that a group of lanes looks up.
struct GroupLookup {
  __device__ GroupLookup(ConstRawIdView ids, const TableFinder& table_of)
      : position(std::min(thread_in_grid() / kFindLanes, ids.size() - 1)),
        id(ids[position]),
        table(table_of(position)),
        is_wanted(table != TableFinder::kNoTable && thread_in_grid() / kFindLanes == position) {}

  /// Whether this lane writes the group's result.
  __device__ bool writes() const { return is_wanted && lane_in_warp() % kFindLanes == 0; }

  std::int64_t position;
  RawId id;
  int table;
  bool is_wanted;
};

EMBSIM_KERNEL hash_find_kernel(const HashTable* maps, TableFinder table_of, ConstRawIdView ids,
                               Row* rows, std::uint8_t* owned) {
  const GroupLookup lookup(ids, table_of);
  const HashTable map = maps[std::max(lookup.table, 0)];
  const Probe probe(map.layout, map.options.max_probe, lookup.id);
  const Row row = find_slot(map.held, probe, lookup.id, lookup.is_wanted);
  if (!lookup.writes()) return;
  rows[lookup.position] = row >= 0 ? row : map.options.disable_fallback ? kPruned : probe[0];
  owned[lookup.position] = row >= 0 ? 1 : 0;
}

/// An id as an unsigned number in the same order. Leaving out `kHashEmpty` frees one for no claim.
using Claim = unsigned long long;
constexpr Claim kNoClaim = ~Claim{0};
constexpr Claim kSignBit = Claim{1} << 63;

__device__ Claim claim_of(RawId id) { return static_cast<Claim>(id < 0 ? id : id - 1) ^ kSignBit; }

__device__ RawId id_of(Claim claim) {
  const auto id = static_cast<RawId>(claim ^ kSignBit);
  return id < kHashEmpty ? id : id + 1;
}

struct ClaimedTable : HashTable {
  bool operator==(const ClaimedTable&) const = default;

  Claim* claims;  ///< By slot: the least id that has bid for it.
};

/// Renews the slots of the known ids. Lists the other ids in `listed`, and counts them in `count`.
EMBSIM_KERNEL hash_renew_kernel(const ClaimedTable* maps, TableFinder table_of, ConstRawIdView ids,
                                std::int64_t now, Reassignments listed, int* count) {
  __shared__ int in_block, before_block;
  if (threadIdx.x == 0) in_block = 0;
  __syncthreads();
  const GroupLookup lookup(ids, table_of);
  const ClaimedTable map = maps[std::max(lookup.table, 0)];
  const Probe probe(map.layout, map.options.max_probe, lookup.id);
  const Row row = find_slot(map.held, probe, lookup.id, lookup.is_wanted);
  const std::int64_t expiry = now + map.options.ttl;
  if (lookup.writes() && row >= 0 && load_volatile(map.expiries + row) < expiry)
    store_volatile(map.expiries + row, expiry);

  const bool is_new = lookup.writes() && row < 0 && lookup.id != kHashEmpty;
  const int place = is_new ? atomicAdd(&in_block, 1) : 0;
  __syncthreads();
  if (threadIdx.x == 0 && in_block > 0) before_block = atomicAdd(count, in_block);
  __syncthreads();
  if (!is_new) return;
  listed.tables[before_block + place] = lookup.table;
  listed.ids[before_block + place] = lookup.id;
}

/// The slot that an id would take, of those that no smaller id has claimed. It is -1 if there is
/// none, or if the id has a claim already. The whole warp calls, and reads `reach` slots at first.
__device__ Row best_slot(const ClaimedTable& map, RawId id, std::int64_t now, int reach) {
  // An id takes the slot of the lowest cost, and of those the first.
  constexpr std::int64_t kFree = std::numeric_limits<std::int64_t>::min();
  constexpr std::int64_t kClosed = std::numeric_limits<std::int64_t>::max();
  constexpr int kNoTurn = std::numeric_limits<int>::max();
  const HashEviction eviction = map.options.eviction;
  const Probe probe(map.layout, map.options.max_probe, id);
  const auto length = static_cast<int>(probe.length());
  const Claim own = claim_of(id);
  std::int64_t cost = kClosed;  // Of this lane's best slot, as is `turn`.
  int turn = kNoTurn;
  for (int first = 0; first < length; reach = kSlotsEach * kWarpLanes) {
    const int last = std::min(reach, length - first) - 1;
    RawId owners[kSlotsEach];
    std::int64_t expiries[kSlotsEach];
    Claim claims[kSlotsEach];
#pragma unroll
    for (int k = 0; k < kSlotsEach; ++k) {
      const Row row = probe[first + std::min(k * kWarpLanes + lane_in_warp(), last)];
      owners[k] = map.held[row];
      expiries[k] = eviction == HashEviction::none ? kClosed : map.expiries[row];
      claims[k] = load_volatile(map.claims + row);
    }
    bool has_claim = false;
#pragma unroll
    for (int k = 0; k < kSlotsEach; ++k) {
      const int place = k * kWarpLanes + lane_in_warp();
      const std::int64_t expired = eviction == HashEviction::ttl ? kFree : expiries[k];
      const std::int64_t here = owners[k] == kHashEmpty ? kFree
                                : expiries[k] < now     ? expired
                                                        : kClosed;
      has_claim |= claims[k] == own;
      if (place > last || claims[k] < own || here >= cost) continue;
      cost = here;
      turn = first + place;
    }
    if (__any_sync(kWholeWarp, has_claim)) return -1;
    if (__any_sync(kWholeWarp, cost == kFree)) break;
    first += last + 1;
  }
  turn = least_over<kWarpLanes>(cost == least_over<kWarpLanes>(cost) ? turn : kNoTurn);
  return turn == kNoTurn ? -1 : probe[turn];
}

/// Bids for each listed id. A warp's bids end with at most one slot that had no claim before, which
/// the warp writes to its entry of the list.
EMBSIM_KERNEL hash_bid_kernel(const ClaimedTable* maps, std::int64_t now, Reassignments listed,
                              const int* count) {
  const std::int64_t entry = thread_in_grid() / kWarpLanes;
  if (entry >= *count) return;
  const ClaimedTable map = maps[listed.tables[entry]];
  RawId id = listed.ids[entry];
  Row row = best_slot(map, id, now, kWarpLanes);
  while (row >= 0) {
    const Claim own = claim_of(id);
    const Claim former =
        __shfl_sync(kWholeWarp, lane_in_warp() == 0 ? atomicMin(map.claims + row, own) : 0, 0);
    if (former == kNoClaim) break;
    id = id_of(std::max(own, former));
    row = former == own ? -1 : best_slot(map, id, now, kSlotsEach * kWarpLanes);
  }
  if (lane_in_warp() == 0) listed.rows[entry] = row;
}

/// Gives each claimed slot to its claimant, and takes the claim away.
EMBSIM_KERNEL hash_settle_kernel(const ClaimedTable* maps, std::int64_t now, Reassignments listed,
                                 const int* count) {
  const std::int64_t entry = thread_in_grid();
  if (entry >= listed.rows.size()) return;
  const Row row = entry < *count ? listed.rows[entry] : -1;
  if (row < 0) return listed.set_unused(entry);
  const int table = listed.tables[entry];
  const ClaimedTable map = maps[table];
  const RawId id = id_of(map.claims[row]);
  listed.set(entry, table, row, id, map.held[row]);
  map.held[row] = id;
  map.expiries[row] = now + map.options.ttl;
  map.claims[row] = kNoClaim;
}

struct HashWorkspace {
  const Backend& backend;
  Buffer<Claim> claims{backend};  ///< Holds no claim between calls.
  Buffer<int> count{backend, 1};
};

}  // namespace

void hash_find(Stream& stream, std::span<const HashTable> maps, const MapLookup& lookup) {
  auto& gpu = static_cast<GpuStream&>(stream);
  gpu.launch_threads("hash_find", hash_find_kernel, lookup.ids.size() * kFindLanes,
                     upload_table(gpu, maps), TableFinder(gpu, lookup.runs), lookup.ids,
                     lookup.rows.data(), lookup.owned.data());
}

std::int64_t hash_insert(Stream& stream, std::span<const HashTable> maps,
                         const HashInsertion& insertion) {
  auto& gpu = static_cast<GpuStream&>(stream);
  auto& scratch = gpu.workspace<HashWorkspace>();
  std::int64_t slots = 0;
  for (const HashTable& map : maps) slots += map.layout.rows();
  if (scratch.claims.size() < slots) gpu.fill(scratch.claims.resize(slots), 0xff);
  Claim* claims = scratch.claims.data();
  const ClaimedTable* claimed = upload_table(gpu, static_cast<int>(maps.size()), [&](int t) {
    return ClaimedTable{maps[t], std::exchange(claims, claims + maps[t].layout.rows())};
  });

  const Reassignments& list = insertion.reassigned;
  int* count = scratch.count.data();
  gpu.fill(scratch.count.view(), 0);
  gpu.launch_threads("hash_renew", hash_renew_kernel, insertion.ids.size() * kFindLanes, claimed,
                     TableFinder(gpu, insertion.runs), insertion.ids, insertion.now, list, count);
  gpu.launch_threads("hash_bid", hash_bid_kernel, list.size() * kWarpLanes, claimed, insertion.now,
                     list, count);
  gpu.launch_threads("hash_settle", hash_settle_kernel, list.size(), claimed, insertion.now, list,
                     count);
  return list.size();
}

}  // namespace embsim::EMBSIM_GPU
