#include <algorithm>
#include <bit>
#include <vector>

#include "core/portable/bag_contents.h"
#include "gpu/kernels/bag_hash.h"
#include "gpu/kernels/jagged.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/scan.h"
#include "gpu/kernels/segments.h"

// Whatever reads ids has a thread for each id, and whatever handles bags a thread for each bag, so
// no work grows with a bag's length. The ids add up a 64-bit hash of each bag. The bags enter a
// hash table, in which the lowest bag with each hash ends up owning its slot, whatever the timing.
// Each id is then compared with the owner's, so the result is exact. One scan numbers the bags that
// are kept and sums their lengths. The host waits once, for the result's shape, and the kept ids
// are then copied.

namespace embsim::EMBSIM_GPU {
namespace {

using portable::BagContents;
using BagHash = unsigned long long;  // The type that CUDA's atomics take.

/// Finds the bags of this thread's ids. The whole block calls, once in a kernel.
__device__ void find_bags(IntArray offsets, const IdTile tile, InSegment (&in_bag)[kTileItems]) {
  __shared__ BagFinder::Shared shared;
  const BagFinder bags(shared, offsets, tile.first, tile.last);
  bags.stage();
#pragma unroll
  for (int k = 0; k < kTileItems; ++k) in_bag[k] = bags.find(std::min(tile.at(k), tile.last));
}

/// A hash table of bags, with linear probing.
struct BagTable {
  static constexpr unsigned kFree = ~0U;

  /// The hash of a bag's contents and feature.
  __device__ BagHash key_of(unsigned bag) const {
    return fmix64(hashes[bag] + fmix64(bag / samples));
  }

  /// Returns the slot of a bag's key, and makes the bag its owner unless a lower bag is.
  __device__ std::int64_t claim(unsigned bag, BagHash key) const {
    for (BagHash slot = key & mask;; slot = (slot + 1) & mask) {
      unsigned owner = load_volatile(owners + slot);
      if (owner == kFree) owner = atomicCAS(owners + slot, kFree, bag);
      if (owner != kFree && key_of(owner) != key) continue;
      if (owner != kFree && bag < owner) atomicMin(owners + slot, bag);
      return static_cast<std::int64_t>(slot);
    }
  }

  /// The lowest bag that has this bag's key, once all bags have claimed their slots.
  __device__ int owner_of(int bag) const { return static_cast<int>(owners[slots[bag]]); }

  unsigned* owners;  ///< By slot.
  BagHash mask;      ///< One less than the number of slots.
  unsigned samples;
  int bags;
  // These arrays go by bag.
  BagHash* hashes;
  std::int64_t* slots;
  std::int32_t* differs;  ///< Whether any id or weight is other than the owner's.
};

/// Adds each id's term to the hash of its bag, with one atomic for each bag that a warp has.
EMBSIM_KERNEL hash_bags(const Jagged batch, const BagContents contents, const BagTable table,
                        const FaultLog faults) {
  batch.check_offsets(batch.indices.size(), false, faults);
  const IdTile tile(batch.indices.size());
  if (tile.empty()) return;
  RawId ids[kTileItems];
  std::uint32_t weights[kTileItems];
#pragma unroll
  for (int k = 0; k < kTileItems; ++k) {
    ids[k] = batch.indices[std::min(tile.at(k), tile.last)];
    weights[k] = contents.weight_bits(std::min(tile.at(k), tile.last));
  }
  InSegment in_bag[kTileItems];
  find_bags(batch.offsets, tile, in_bag);
#pragma unroll
  for (int k = 0; k < kTileItems; ++k) {
    const int bag = in_bag[k].segment;
    const BagHash term = tile.has(k) ? bag_hash_term(ids[k], weights[k], in_bag[k].position) : 0;
    const BagHash through = inclusive_sum_over_warp(term);
    const unsigned peers = __match_any_sync(kWholeWarp, bag);
    const BagHash before = __shfl_sync(kWholeWarp, through - term, __ffs(peers) - 1);
    const bool is_last_peer = peers >> lane_in_warp() == 1;
    if (is_last_peer && bag < table.bags) atomicAdd(table.hashes + bag, through - before);
  }
}

/// Gives each bag its slot. Of a warp's bags with one key, only the lowest goes to the table.
EMBSIM_KERNEL claim_slots(const BagTable table) {
  const auto bag = static_cast<unsigned>(thread_in_grid());
  const bool exists = thread_in_grid() < table.bags;
  const BagHash key = exists ? table.key_of(bag) : 0;
  const int leader = __ffs(__match_any_sync(kWholeWarp, key)) - 1;
  const std::int64_t claimed = exists && lane_in_warp() == leader ? table.claim(bag, key) : 0;
  const std::int64_t slot = __shfl_sync(kWholeWarp, claimed, leader);
  if (!exists) return;
  table.slots[bag] = slot;
  table.differs[bag] = 0;
}

/// Compares each id and weight with the one at the same position of its bag's owner.
EMBSIM_KERNEL compare_ids(const BagContents contents, const BagTable table) {
  const portable::Bags& batch = contents.bags;
  const IdTile tile(batch.indices.size());
  InSegment in_bag[kTileItems];
  find_bags(batch.offsets, tile, in_bag);
  int owners[kTileItems];
  std::int64_t starts[kTileItems];
  bool differs[kTileItems];
#pragma unroll
  for (int k = 0; k < kTileItems; ++k)
    owners[k] = table.owner_of(std::min(in_bag[k].segment, table.bags - 1));
#pragma unroll
  for (int k = 0; k < kTileItems; ++k) starts[k] = batch.offsets[owners[k]];
#pragma unroll
  for (int k = 0; k < kTileItems; ++k) {
    // An owner of another length is noticed later, and here must only not lead outside the ids.
    const std::int64_t last = batch.indices.size() - 1;
    const std::int64_t own = std::min(tile.at(k), tile.last);
    const std::int64_t other =
        std::min(std::clamp<std::int64_t>(starts[k], 0, last) + in_bag[k].position, last);
    differs[k] = ((batch.indices[own] ^ batch.indices[other]) |
                  (contents.weight_bits(own) ^ contents.weight_bits(other))) != 0;
  }
#pragma unroll
  for (int k = 0; k < kTileItems; ++k) {
    const int bag = in_bag[k].segment;
    if (differs[k] && bag < table.bags) store_volatile(table.differs + bag, 1);
  }
}

/// Writes the first bag that equals each bag, which is its *original*, and the length that each
/// original adds to the result. Other bags get `kRepeated` for a length.
struct FindOriginals {
  static constexpr std::int32_t kRepeated = -1;

  __device__ void operator()(std::int64_t i) const {
    const int bag = static_cast<int>(i);
    const int first_bag = bag - bag % static_cast<int>(table.samples);
    const std::int64_t length = contents.bags[bag].length;
    int original = table.owner_of(bag);
    if (table.differs[bag] != 0 || original < first_bag || contents.bags[original].length != length)
      original = after_collision(first_bag, bag);
    originals[bag] = original;
    // Bad offsets can make bags overlap, and their lengths would then overflow the scan.
    lengths[bag] = original != bag ? kRepeated
                   : faults.any()  ? 0
                                   : static_cast<std::int32_t>(length);
  }

  /// Searches a bag's feature for its original, since a different bag has the same 64-bit key.
  __device__ int after_collision(int first_bag, int bag) const {
    int other = first_bag;
    while (other < bag && (table.slots[other] != table.slots[bag] || !contents.equal(other, bag)))
      ++other;
    return other;
  }

  BagContents contents;
  BagTable table;
  FaultLog faults;
  std::int32_t* originals;
  std::int32_t* lengths;
};

/// Copies the ids and weights of the kept bags, which `sources` lists.
EMBSIM_KERNEL copy_kept(const Jagged batch, const std::int32_t* sources, const IntArray offsets,
                        const View<RawId> ids, float* weights) {
  const IdTile tile(ids.size());
  InSegment in_bag[kTileItems];
  find_bags(offsets, tile, in_bag);
  std::int64_t starts[kTileItems];
  RawId loaded_ids[kTileItems];
  float loaded_weights[kTileItems];
#pragma unroll
  for (int k = 0; k < kTileItems; ++k) starts[k] = batch.offsets[sources[in_bag[k].segment]];
#pragma unroll
  for (int k = 0; k < kTileItems; ++k) {
    loaded_ids[k] = batch.indices[starts[k] + in_bag[k].position];
    loaded_weights[k] =
        batch.weights == nullptr ? 0 : batch.weights[starts[k] + in_bag[k].position];
  }
#pragma unroll
  for (int k = 0; k < kTileItems; ++k) {
    if (!tile.has(k)) break;
    ids[tile.at(k)] = loaded_ids[k];
    if (batch.weights != nullptr) weights[tile.at(k)] = loaded_weights[k];
  }
}

struct DeduplicationWorkspace {
  const Backend& backend;
  Buffer<unsigned> owners{backend};
  Buffer<BagHash> hashes{backend};
  Buffer<std::int64_t> slots{backend};
  Buffer<std::int32_t> differs{backend}, originals{backend}, lengths{backend};
  Buffer<std::int32_t> kept_before{backend};  ///< By bag: the originals among the lower bags.
  Buffer<std::int32_t> sources{backend};      ///< By bag of the result: the bag that it copies.
  /// For the host: the kept bags up to the end of each feature, and then the kept ids.
  Buffer<std::int64_t> totals{backend, 0, Residence::host};
};

/// Fills `scratch.originals` and `scratch.lengths`.
void find_originals(GpuStream& gpu, const JaggedView& batch, DeduplicationWorkspace& scratch) {
  constexpr std::uint64_t kSlotsPerBag = 4;
  const std::int64_t n = batch.shape.bags();
  const std::uint64_t slots = std::bit_ceil(kSlotsPerBag * n);
  const Jagged input(batch);
  const BagContents contents{input, batch.shape.batch_size(0, 0)};
  gpu.fill(scratch.owners.resize(static_cast<std::int64_t>(slots)), 0xff);
  gpu.fill(scratch.hashes.resize(n), 0);
  const BagTable table{scratch.owners.data(),
                       slots - 1,
                       static_cast<unsigned>(contents.samples),
                       static_cast<int>(n),
                       scratch.hashes.data(),
                       scratch.slots.resize(n).data(),
                       scratch.differs.resize(n).data()};

  const std::int64_t ids = batch.indices.size();
  gpu.launch("hash_bags", hash_bags, tiles_for(ids, input.offsets), input, contents, table,
             gpu.faults());
  gpu.launch_threads("claim_slots", claim_slots, n, table);
  if (ids > 0) gpu.launch("compare_ids", compare_ids, tiles_for(ids), contents, table);
  gpu.for_each(n, FindOriginals{contents, table, gpu.faults(), scratch.originals.resize(n).data(),
                                scratch.lengths.resize(n).data()});
}

/// Numbers the originals, and writes the result's offsets and inverse indices, `scratch.sources`
/// and `scratch.totals`. The offsets have room for every bag of the input.
void number_originals(GpuStream& gpu, const BatchShape& shape, DeduplicationWorkspace& scratch,
                      BackendBatch& out) {
  constexpr int kIdBits = 31;  // A value of the scan counts bags above these bits, and ids in them.
  constexpr ScanValue kOneBag = ScanValue{1} << kIdBits;
  const std::int64_t n = shape.bags();
  const std::int64_t samples = shape.batch_size(0, 0);
  const std::int32_t* lengths = scratch.lengths.data();
  std::int32_t* kept_before = scratch.kept_before.resize(n).data();
  std::int32_t* sources = scratch.sources.resize(n).data();
  const View<std::int64_t> totals = scratch.totals.resize(shape.features() + 1);
  std::int64_t* offsets = out.offsets.resize(n + 1).data();

  const auto load = [=] EMBSIM_DEVICE(std::int64_t bag) {
    return lengths[bag] == FindOriginals::kRepeated ? 0 : kOneBag + lengths[bag];
  };
  const auto store = [=] EMBSIM_DEVICE(std::int64_t bag, ScanValue before, ScanValue value) {
    const auto number = static_cast<std::int32_t>(before >> kIdBits);
    const auto end = static_cast<std::int64_t>((before + value) % kOneBag);
    kept_before[bag] = number;
    if (bag == 0) offsets[0] = 0;
    if (value != 0) {
      sources[number] = static_cast<std::int32_t>(bag);
      offsets[number + 1] = end;
    }
    if ((bag + 1) % samples == 0) totals[bag / samples] = value != 0 ? number + 1 : number;
    if (bag + 1 == n) totals[totals.size() - 1] = end;
  };
  scan(gpu, "number_originals", n, load, store);

  const std::int32_t* originals = scratch.originals.data();
  std::int64_t* inverse = out.inverse_indices.resize(n).data();
  gpu.for_each(n, [=] EMBSIM_DEVICE(std::int64_t bag) {
    inverse[bag] = kept_before[originals[bag]] - kept_before[bag - bag % samples];
  });
}

}  // namespace

void deduplicate_bags(Stream& stream, const JaggedView& batch, BackendBatch& out) {
  auto& gpu = static_cast<GpuStream&>(stream);
  auto& scratch = gpu.workspace<DeduplicationWorkspace>();
  out.clear();
  find_originals(gpu, batch, scratch);
  number_originals(gpu, batch.shape, scratch, out);
  stream.synchronize();

  const std::int64_t* totals = scratch.totals.data();
  const int features = batch.shape.features();
  std::vector<std::vector<std::int64_t>> sizes;
  for (int f = 0; f < features; ++f) sizes.push_back({totals[f] - (f == 0 ? 0 : totals[f - 1])});
  out.shape = BatchShape::variable(sizes);
  out.offsets.resize(out.shape.bags() + 1);  // A buffer that shrinks stays where it is.
  const View<RawId> ids = out.indices.resize(totals[features]);
  out.per_sample_weights.resize(batch.per_sample_weights.empty() ? 0 : ids.size());
  if (ids.empty()) return;
  gpu.launch("copy_kept", copy_kept, tiles_for(ids.size()), Jagged(batch), scratch.sources.data(),
             IntArray(out.offsets.view()), ids, out.per_sample_weights.data());
}

}  // namespace embsim::EMBSIM_GPU
