#pragma once

#include <utility>

#include "core/ops/key_index.h"

namespace embsim {

/// A hash table that is probed linearly, and is at most half full.
struct KeyTable {
  static constexpr Slot kFree = -1;
  static constexpr Slot kErased = -2;

  EMBSIM_HOST_DEVICE std::int64_t home(RawId key) const {
    return static_cast<std::int64_t>(multiply_high(fmix64(key), size));
  }
  EMBSIM_HOST_DEVICE std::int64_t after(std::int64_t at) const {
    return at + 1 == size ? 0 : at + 1;
  }

  /// The key's entry, or else the free one where it would go.
  EMBSIM_HOST_DEVICE KeyEntry& probe(RawId key) const {
    for (std::int64_t at = home(key);; at = after(at)) {
      KeyEntry& entry = entries[at];
      if (entry.key == key ? entry.slot != kErased : entry.slot == kFree) return entry;
    }
  }

  KeyEntry* entries;
  std::int64_t size;
};

/// The base of the tuned backends' indexes, which keeps a `KeyTable` and rebuilds it to grow.
class ProbedIndex : public KeyIndex {
 public:
  explicit ProbedIndex(Stream& stream) : entries_(stream.backend(), kLeastSize) {
    stream.fill(entries_.view(), 0xff);
  }

  std::int64_t find_or_insert(Stream& stream, ConstRawIdView keys, View<Slot> slots,
                              View<const Slot> vacant, RawIdView inserted) final {
    make_room(stream, keys.size());
    find(stream, keys, slots);
    const std::int64_t count = insert_absent(stream, keys, slots, vacant, inserted);
    live_ += count;
    return count;
  }

  void insert(Stream& stream, View<const KeyEntry> entries) final {
    make_room(stream, entries.size());
    place(stream, entries);
    live_ += entries.size();
  }

  void erase(Stream& stream, ConstRawIdView keys) final {
    mark_erased(stream, keys);
    live_ -= keys.size();
    erased_ += keys.size();
  }

 protected:
  KeyTable table() const { return {entries_.data(), entries_.size()}; }

 private:
  static constexpr std::int64_t kLeastSize = 16;

  /// `find_or_insert`, for the keys whose slot is `kNoSlot` so far.
  virtual std::int64_t insert_absent(Stream& stream, ConstRawIdView keys, View<Slot> slots,
                                     View<const Slot> vacant, RawIdView inserted) = 0;
  /// Skips the entries that hold no key.
  virtual void place(Stream& stream, View<const KeyEntry> entries) = 0;
  virtual void mark_erased(Stream& stream, ConstRawIdView keys) = 0;

  void make_room(Stream& stream, std::int64_t coming) {
    if (2 * (live_ + erased_ + coming) <= entries_.size()) return;
    const Buffer<KeyEntry> old =
        std::exchange(entries_, Buffer<KeyEntry>(stream.backend(), 4 * (live_ + coming)));
    stream.fill(entries_.view(), 0xff);
    place(stream, old.view());
    stream.synchronize();
    erased_ = 0;
  }

  Buffer<KeyEntry> entries_;
  std::int64_t live_ = 0;
  std::int64_t erased_ = 0;
};

}  // namespace embsim
