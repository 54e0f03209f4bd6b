#include "core/portable/probed_index.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/stream.h"

// Every 64-bit value is a key, so none can mark a free entry, and a key cannot be swapped in with
// its slot. An entry is claimed instead by swapping the position of a lookup into its slot. Others
// then compare with that lookup's key, which nobody writes, so no thread ever waits for another. In
// each step below, one thread takes one key.

namespace embsim::EMBSIM_GPU {
namespace {

/// Turns a position into its claim, or a claim back into its position. Claims lie below `kErased`.
__device__ std::int64_t flip_claim(std::int64_t value) { return KeyTable::kErased - 1 - value; }

/// Writes each key's slot.
struct Find {
  __device__ void operator()(std::int64_t i) const { slots[i] = table.probe(keys[i]).slot; }

  KeyTable table;
  const RawId* keys;
  Slot* slots;
};

/// Leaves in an absent key's slot the claim of the one lookup that will insert it.
struct Claim {
  __device__ void operator()(std::int64_t i) const {
    if (slots[i] != kNoSlot) return;
    const auto mine = static_cast<Slot>(flip_claim(i));
    for (std::int64_t at = table.home(keys[i]);; at = table.after(at)) {
      const Slot held = atomicCAS(&table.entries[at].slot, +KeyTable::kFree, mine);
      if (held == KeyTable::kFree ||
          (held < KeyTable::kErased && keys[flip_claim(held)] == keys[i])) {
        slots[i] = held == KeyTable::kFree ? mine : held;
        claimed[i] = at;
        return;
      }
    }
  }

  KeyTable table;
  const RawId* keys;
  Slot* slots;
  std::int64_t* claimed;
};

/// Lets each lookup that won a claim take a vacant slot and write its entry.
struct Fill {
  __device__ void operator()(std::int64_t i) const {
    if (slots[i] != flip_claim(i)) return;
    const unsigned turn = atomicAdd(count, 1U);
    table.entries[claimed[i]] = {keys[i], vacant[turn]};
    inserted[turn] = keys[i];
  }

  KeyTable table;
  const RawId* keys;
  const Slot* slots;
  const std::int64_t* claimed;
  const Slot* vacant;
  RawId* inserted;
  unsigned* count;
};

/// Replaces each lookup's claim by the slot that the entry now holds.
struct Resolve {
  __device__ void operator()(std::int64_t i) const {
    if (slots[i] < 0) slots[i] = table.entries[claimed[i]].slot;
  }

  KeyTable table;
  const std::int64_t* claimed;
  Slot* slots;
};

/// Inserts entries whose keys are distinct and absent.
struct Place {
  __device__ void operator()(std::int64_t i) const {
    const KeyEntry entry = entries[i];
    if (entry.slot < 0) return;
    std::int64_t at = table.home(entry.key);
    while (atomicCAS(&table.entries[at].slot, +KeyTable::kFree, entry.slot) != KeyTable::kFree)
      at = table.after(at);
    table.entries[at].key = entry.key;
  }

  KeyTable table;
  const KeyEntry* entries;
};

/// Finds the keys' entries; or, with no keys, erases the entries that were found. The two are
/// separate launches, since a probe reads the entries that other threads erase.
struct Erase {
  __device__ void operator()(std::int64_t i) const {
    if (keys == nullptr) {
      table.entries[found[i]].slot = KeyTable::kErased;
    } else {
      found[i] = &table.probe(keys[i]) - table.entries;
    }
  }

  KeyTable table;
  const RawId* keys;
  std::int64_t* found;
};

/// Counts one lookup in its row's usage.
struct NoteLookup {
  __device__ void operator()(std::int64_t i) const {
    Usage& row = usage[slots[i]];
    atomicMax(reinterpret_cast<long long*>(&row.last_seen), now);
    atomicAdd(reinterpret_cast<unsigned long long*>(&row.count), 1ULL);
  }

  const Slot* slots;
  Usage* usage;
  long long now;
};

GpuStream& gpu(Stream& stream) { return static_cast<GpuStream&>(stream); }

class GpuIndex final : public ProbedIndex {
 public:
  explicit GpuIndex(Stream& stream)
      : ProbedIndex(stream), places_(stream.backend()), count_(stream.backend(), 1) {}

  void find(Stream& stream, ConstRawIdView keys, View<Slot> slots) override {
    gpu(stream).for_each(keys.size(), Find{table(), keys.data(), slots.data()});
  }

 private:
  std::int64_t insert_absent(Stream& stream, ConstRawIdView keys, View<Slot> slots,
                             View<const Slot> vacant, RawIdView inserted) override {
    const std::int64_t n = keys.size();
    std::int64_t* claimed = places_.resize(n).data();
    stream.fill(count_.view(), 0);
    gpu(stream).for_each(n, Claim{table(), keys.data(), slots.data(), claimed});
    gpu(stream).for_each(n, Fill{table(), keys.data(), slots.data(), claimed, vacant.data(),
                                 inserted.data(), count_.data()});
    gpu(stream).for_each(n, Resolve{table(), claimed, slots.data()});
    return read_one(stream, count_.view());
  }

  void place(Stream& stream, View<const KeyEntry> entries) override {
    gpu(stream).for_each(entries.size(), Place{table(), entries.data()});
  }

  void mark_erased(Stream& stream, ConstRawIdView keys) override {
    std::int64_t* found = places_.resize(keys.size()).data();
    gpu(stream).for_each(keys.size(), Erase{table(), keys.data(), found});
    gpu(stream).for_each(keys.size(), Erase{table(), nullptr, found});
  }

  Buffer<std::int64_t> places_;  ///< An entry for each key of a call.
  Buffer<unsigned> count_;
};

}  // namespace

std::unique_ptr<KeyIndex> make_key_index(Stream& stream) {
  return std::make_unique<GpuIndex>(stream);
}

void update_usage(Stream& stream, const UsageUpdate& notes) {
  gpu(stream).for_each(notes.slots.size(), NoteLookup{notes.slots.data(), notes.usage, notes.now});
}

}  // namespace embsim::EMBSIM_GPU
