#include <atomic>
#include <limits>

#include "core/portable/probed_index.h"
#include "gpu/kernels/jagged.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/scan.h"
#include "gpu/kernels/tags.h"

// The index of all of a module's keys. In every kernel here, one thread takes one lookup or slot.
//
// Find-or-insert takes three kernels. Every 64-bit value is a key, so none can mark a free entry,
// and a key cannot be swapped in with its slot. The first kernel therefore claims an entry by
// swapping in the position of a lookup. Others compare with that lookup's key, which nobody writes,
// so no thread waits for another, and the lowest position keeps the claim. The second is a scan
// over the winners, which gives them slots in the batch's order. The third reads those slots back,
// and counts the lookups. A block first groups its equal keys, so that only one thread of each
// group probes, claims and counts: a hot key costs an atomic or two a block.

namespace embsim::EMBSIM_GPU {
namespace {

/// An entry's slot and table as one word, with the table in the upper half.
struct Owner {
  using Word = unsigned long long;
  static constexpr Word kFree = ~Word{0};

  __device__ static Word* in(KeyEntry& entry) { return reinterpret_cast<Word*>(&entry.slot); }
  __device__ static Owner of(Slot slot, int table) {
    return {Word{static_cast<unsigned>(table)} << 32 | static_cast<unsigned>(slot)};
  }
  __device__ Slot slot() const { return static_cast<Slot>(word); }
  __device__ int table() const { return static_cast<int>(word >> 32); }

  Word word;
};

/// Turns a position into its claim, or a claim back into its position. Claims lie below `kErased`,
/// and a lower position has the higher claim.
__device__ Slot flip_claim(std::int64_t value) {
  return static_cast<Slot>(KeyEntry::kErased - 1 - value);
}

struct KeyFeature {
  std::int64_t first_bag;
  int table;
  int increment;

  bool operator==(const KeyFeature&) const = default;
};

/// One lookup's key, and what it adds to its row's count.
struct Lookup {
  TableKey key;
  int increment = 0;
};

/// Between the kernels of a find-or-insert, the slot of an absent key that is not admitted.
constexpr Slot kRefused = kNoSlot - 1;
constexpr std::int64_t kNoClaim = std::numeric_limits<std::int64_t>::min();

/// A `KeyBatch` as kernels see it.
struct Lookups : Jagged {
  Lookups(GpuStream& stream, const KeyBatch& batch)
      : Jagged(batch.bags),
        features(upload_table(stream, batch.features(),
                              [&](int f) {
                                return KeyFeature{batch.bags.shape.first_bag(f),
                                                  batch.feature_table_map[f],
                                                  batch.increment_of(f)};
                              })),
        feature_count(batch.features()) {}

  /// Checks the offsets, and returns this thread's lookup, whose key is not valid past the batch's
  /// end. The whole grid calls.
  __device__ Lookup take(FaultLog faults) const {
    const std::int64_t i = thread_in_grid();
    const bool is_inside = i < indices.size();
    const RawId key = is_inside ? indices[i] : 0;
    const std::int64_t first = i - threadIdx.x;
    const FeatureFinder finder(features, feature_count, offsets, first, first + kBlockThreads - 1);
    check_offsets(indices.size(), false, faults);
    if (!is_inside) return {};
    const KeyFeature feature = finder.at(i);
    return {{key, feature.table, 1}, feature.increment};
  }

  const KeyFeature* features;
  int feature_count;
};

/// The number of keys. Kernels keep it in device memory, and publish it in a word of pinned memory,
/// from which the host reads it without a wait.
struct KeyCount {
  /// Sets the count. The word's upper half tells the host how far the stream has come.
  __device__ void publish(std::int64_t count) const {
    *keys = count;
    store_volatile(published, std::uint64_t{offered} << 32 | count);
  }

  std::int64_t* keys;
  std::uint64_t* published;
  std::uint32_t offered;  ///< The keys that all calls up to this one might add, modulo 2^32.
};

/// What the kernels of a find-or-insert share. Each array has an element for each lookup.
struct Insertions {
  KeyTable table;
  Slot* slots;
  std::int64_t* claimed;  ///< The entry of a key that was absent.
  /// At a key's first lookup in a block, what the block adds to its count. Elsewhere it is -1.
  int* increments;
  Slot* taken;
  std::int64_t* added;  ///< One number: how many keys are new.
};

EMBSIM_KERNEL find_keys(const KeyTable table, const Lookups lookups, Slot* slots, FaultLog faults) {
  const TableKey key = lookups.take(faults).key;
  if (key.valid != 0) slots[thread_in_grid()] = table.probe(key.key, key.table).slot;
}

EMBSIM_KERNEL find_record_keys(const KeyTable table, const std::byte* records, std::int64_t stride,
                               const View<Slot> slots) {
  const std::int64_t i = thread_in_grid();
  if (i >= slots.size()) return;
  const TableKey tag = load_tag(reinterpret_cast<const TableKey*>(records + i * stride));
  slots[i] = tag.valid == 0 ? kNoSlot : table.probe(tag.key, tag.table).slot;
}

/// The threads of a block that have one key.
struct KeyGroup {
  int first_thread;
  int increment;  ///< The sum over those threads.
};

/// Groups a block's valid keys with a hash table in shared memory. The whole block calls.
__device__ KeyGroup group_in_block(const TableKey& key, int increment) {
  constexpr int kPlaces = 2 * kBlockThreads;
  constexpr int kNobody = kBlockThreads;
  __shared__ RawId keys[kBlockThreads];
  __shared__ int tables[kBlockThreads], firsts[kPlaces], counts[kPlaces];
  const int me = static_cast<int>(threadIdx.x);
  keys[me] = key.key;
  tables[me] = key.table;
  firsts[me] = firsts[kBlockThreads + me] = kNobody;
  counts[me] = counts[kBlockThreads + me] = 0;
  __syncthreads();

  auto at = static_cast<int>(KeyTable::hash(key.key, key.table) % kPlaces);
  if (key.valid != 0) {
    int other = atomicCAS(&firsts[at], kNobody, me);
    while (other != kNobody && (keys[other] != key.key || tables[other] != key.table)) {
      at = (at + 1) % kPlaces;
      other = atomicCAS(&firsts[at], kNobody, me);
    }
    if (other != kNobody && me < other) atomicMin(&firsts[at], me);
    atomicAdd(&counts[at], increment);
  }
  __syncthreads();
  return {firsts[at], counts[at]};
}

/// Returns the slot of the key at position `i`. If the key is absent, bids for an entry, and
/// returns the complement of that entry's number; or `kNoClaim`, if the key is not admitted.
__device__ std::int64_t find_or_claim(const KeyTable& table, const IntArray& keys,
                                      const TableKey& key, std::int64_t i, bool is_admitted) {
  const Owner mine = Owner::of(flip_claim(i), key.table);
  for (std::int64_t at = table.home(key.key, key.table);; at = table.after(at)) {
    Owner::Word* owner = Owner::in(table.entries[at]);
    const RawId held_key = table.entries[at].key;
    Owner held{load_volatile(owner)};
    if (held.slot() >= 0 && held.table() == key.table && held_key == key.key) return held.slot();
    if (held.word == Owner::kFree && !is_admitted) return kNoClaim;
    if (held.word == Owner::kFree) held.word = atomicCAS(owner, +Owner::kFree, mine.word);
    if (held.word == Owner::kFree) return ~at;
    if (held.slot() < KeyEntry::kErased && held.table() == key.table &&
        keys[flip_claim(held.slot())] == key.key) {
      if (mine.word > held.word) atomicMax(owner, mine.word);
      return ~at;
    }
  }
}

EMBSIM_KERNEL claim_entries(const Lookups lookups, const Insertions out, const KeyAdmission admits,
                            FaultLog faults) {
  __shared__ std::int64_t found_by[kBlockThreads];
  const std::int64_t i = thread_in_grid();
  const auto [key, increment] = lookups.take(faults);
  const KeyGroup group = group_in_block(key, increment);
  const bool leads = key.valid != 0 && group.first_thread == static_cast<int>(threadIdx.x);
  if (leads)
    found_by[threadIdx.x] = find_or_claim(out.table, lookups.indices, key, i, admits(key.key));
  __syncthreads();
  if (key.valid == 0) return;

  const std::int64_t found = found_by[group.first_thread];
  out.slots[i] = found >= 0 ? static_cast<Slot>(found) : found == kNoClaim ? kRefused : kNoSlot;
  out.increments[i] = leads ? group.increment : -1;
  if (found < 0) out.claimed[i] = ~found;
}

/// The scan's input: whether a lookup has kept its claim.
struct HasWon : Insertions {
  __device__ ScanValue operator()(std::int64_t i) const {
    if (slots[i] != kNoSlot) return 0;
    return Owner{load_volatile(Owner::in(table.entries[claimed[i]]))}.slot() == flip_claim(i);
  }
};

/// The scan's output: a winner takes its slot. After bad input it frees its entry instead, which
/// leaves the table as it was.
struct TakeSlot : Insertions {
  __device__ void operator()(std::int64_t i, ScanValue before, ScanValue won) const {
    if (i + 1 == keys.size()) *added = faults.any() ? 0 : static_cast<std::int64_t>(before + won);
    taken[i] = kNoSlot;
    if (won == 0) return;
    KeyEntry& entry = table.entries[claimed[i]];
    if (faults.any()) return store_volatile(Owner::in(entry), Owner::kFree);

    const TableKey key{keys[i], Owner{load_volatile(Owner::in(entry))}.table(), 1};
    const Slot slot = vacant.next(*held + static_cast<std::int64_t>(before));
    entry.key = key.key;
    store_volatile(Owner::in(entry), Owner::of(slot, key.table).word);
    headers.start(slot, key);
    taken[i] = slot;
  }

  IntArray keys;
  const std::int64_t* held;  ///< The number of keys before this batch.
  VacantSlots vacant;
  RowHeaders headers;
  FaultLog faults;
};

/// Gives the lookups of new keys their slots, and counts all lookups in their rows' usage.
EMBSIM_KERNEL count_lookups(std::int64_t count, const Insertions out, Usage* usage,
                            std::int64_t now, const KeyCount total, FaultLog faults) {
  const std::int64_t i = thread_in_grid();
  if (i == 0) total.publish(*total.keys + *out.added);
  if (i >= count) return;
  Slot slot = out.slots[i];
  const int increment = out.increments[i];
  if (faults.any() || slot == kRefused) {
    out.slots[i] = kNoSlot;
    return;
  }
  if (slot == kNoSlot) out.slots[i] = slot = out.table.entries[out.claimed[i]].slot;
  if (increment < 0 || now == kUncounted) return;
  atomicAdd(reinterpret_cast<unsigned long long*>(&usage[slot].count),
            static_cast<unsigned long long>(increment));
  // All who write here write the same time, so no atomic is needed.
  if (load_volatile(&usage[slot].last_seen) < now) store_volatile(&usage[slot].last_seen, now);
}

/// Copies the entries of a smaller table.
EMBSIM_KERNEL rehash(const KeyTable table, const View<const KeyEntry> entries) {
  if (thread_in_grid() >= entries.size()) return;
  const KeyEntry entry = entries[thread_in_grid()];
  if (entry.slot < 0) return;
  const Owner owner = Owner::of(entry.slot, entry.table);
  std::int64_t at = table.home(entry.key, entry.table);
  while (atomicCAS(Owner::in(table.entries[at]), +Owner::kFree, owner.word) != Owner::kFree)
    at = table.after(at);
  table.entries[at].key = entry.key;
}

/// The input of an erasure's scan: whether a slot will be vacant.
struct IsVacated {
  __device__ ScanValue operator()(std::int64_t slot) const {
    return tags[slot].valid == 0 || goes[slot] != 0;
  }

  const TableKey* tags;
  const std::uint8_t* goes;
};

/// The output of an erasure's scan: lists a vacant slot, and erases the entry that leads to it.
struct Vacate {
  __device__ void operator()(std::int64_t slot, ScanValue before, ScanValue is_vacant) const {
    if (slot + 1 == tags.size())
      total.publish(tags.size() - static_cast<std::int64_t>(before + is_vacant));
    if (is_vacant == 0) return;
    listed[before] = static_cast<Slot>(slot);
    const TableKey tag = tags[slot];
    if (tag.valid == 0) return;
    std::int64_t at = table.home(tag.key, tag.table);
    while (Owner{load_volatile(Owner::in(table.entries[at]))}.slot() != slot) at = table.after(at);
    store_volatile(Owner::in(table.entries[at]),
                   Owner::of(KeyEntry::kErased, KeyEntry::kNoTable).word);
    tags[slot].valid = 0;
  }

  KeyTable table;
  View<TableKey> tags;
  Slot* listed;
  KeyCount total;
};

class GpuIndex final : public ProbedIndex {
 public:
  explicit GpuIndex(Stream& stream) : ProbedIndex(stream), backend_(stream.backend()) {
    stream.fill(keys_.view(), 0);
    *published_.data() = 0;
  }

  std::int64_t size() const override {
    if (progress().unseen != 0) last_change_->wait();
    return progress().keys;
  }

  std::int64_t most_keys() const override {
    const auto [keys, unseen] = progress();
    return keys + unseen;
  }

  void find(Stream& stream, const KeyBatch& batch, View<Slot> slots) override {
    auto& gpu = static_cast<GpuStream&>(stream);
    const Lookups lookups(gpu, batch);
    gpu.launch_threads("find_keys", find_keys, lookups.threads_to_check(), table(), lookups,
                       slots.data(), gpu.faults());
  }

  void find_records(Stream& stream, View<const std::byte> records, View<Slot> slots) override {
    static_cast<GpuStream&>(stream).launch_threads("find_record_keys", find_record_keys,
                                                   slots.size(), table(), records.data(),
                                                   records.size() / slots.size(), slots);
  }

  View<const Slot> find_or_insert(Stream& stream, const KeyBatch& batch, View<Slot> slots,
                                  const RowHeaders& headers, std::int64_t now) override {
    auto& gpu = static_cast<GpuStream&>(stream);
    const std::int64_t n = slots.size();
    make_room(stream, n);
    const Lookups lookups(gpu, batch);
    const Insertions out{table(),
                         slots.data(),
                         claimed_.resize(n).data(),
                         increments_.resize(n).data(),
                         taken_.resize(n).data(),
                         added_.data()};
    gpu.launch_threads("claim_entries", claim_entries, lookups.threads_to_check(), lookups, out,
                       batch.admission, gpu.faults());
    scan(gpu, "take_slots", n, HasWon{out},
         TakeSlot{out, lookups.indices, keys_.data(), vacant(), headers, gpu.faults()});
    const KeyCount total = count_after(n);
    gpu.launch_threads("count_lookups", count_lookups, n, n, out, headers.usage, now, total,
                       gpu.faults());
    await(stream, total);
    return taken_.view();
  }

 private:
  /// The last count that a kernel published, and how many keys later kernels might add.
  struct Progress {
    std::int64_t keys;
    std::int64_t unseen;
  };

  Progress progress() const {
    const std::uint64_t word = std::atomic_ref(*published_.data()).load(std::memory_order_relaxed);
    return {static_cast<std::uint32_t>(word), offered_ - static_cast<std::uint32_t>(word >> 32)};
  }

  /// Where a kernel publishes the count, once it has added at most `most_added` keys. That number
  /// is not 0, so that the host can tell when the kernel has run.
  KeyCount count_after(std::int64_t most_added) const {
    return {keys_.data(), published_.data(), offered_ + static_cast<std::uint32_t>(most_added)};
  }

  /// Notes that the kernel which publishes `total` has been queued.
  void await(Stream& stream, const KeyCount& total) {
    last_change_ = record_event(stream);
    offered_ = total.offered;
  }

  void place(Stream& stream, View<const KeyEntry> entries) override {
    static_cast<GpuStream&>(stream).launch_threads("rehash", rehash, entries.size(), table(),
                                                   entries);
  }

  void erase_and_list(Stream& stream, View<TableKey> tags, const std::uint8_t* goes,
                      Slot* listed) override {
    const KeyCount total = count_after(1);
    scan(static_cast<GpuStream&>(stream), "vacate_slots", tags.size(), IsVacated{tags.data(), goes},
         Vacate{table(), tags, listed, total});
    await(stream, total);
  }

  void zero_size(Stream& stream) override {
    size();  // No queued kernel may publish after this.
    *published_.data() = std::uint64_t{offered_} << 32;
    stream.fill(keys_.view(), 0);
  }

  const Backend& backend_;
  Buffer<std::int64_t> keys_{backend_, 1}, added_{backend_, 1};
  Buffer<std::uint64_t> published_{backend_, 1, Residence::host};
  std::uint32_t offered_ = 0;
  std::unique_ptr<Event> last_change_;
  Buffer<std::int64_t> claimed_{backend_};
  Buffer<int> increments_{backend_};
  Buffer<Slot> taken_{backend_};
};

}  // namespace

std::unique_ptr<KeyIndex> make_key_index(Stream& stream) {
  return std::make_unique<GpuIndex>(stream);
}

}  // namespace embsim::EMBSIM_GPU
