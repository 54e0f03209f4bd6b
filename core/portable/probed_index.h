#pragma once

#include <utility>

#include "core/ops/key_index.h"

namespace embsim {

/// One entry of a `KeyTable`.
struct alignas(16) KeyEntry {
  static constexpr Slot kFree = -1;
  static constexpr Slot kErased = -2;
  static constexpr std::int32_t kNoTable = -1;

  RawId key;
  Slot slot;
  std::int32_t table;  ///< `kNoTable` in an entry that is free or erased.
};

/// A hash table for the keys of all tables, which is probed linearly and is at most half full.
struct KeyTable {
  EMBSIM_HOST_DEVICE static std::uint64_t hash(RawId key, int table) {
    return fmix64(key + table * 0x9e3779b97f4a7c15ULL);
  }
  EMBSIM_HOST_DEVICE std::int64_t home(RawId key, int table) const {
    return static_cast<std::int64_t>(multiply_high(hash(key, table), size));
  }
  EMBSIM_HOST_DEVICE std::int64_t after(std::int64_t at) const {
    return at + 1 == size ? 0 : at + 1;
  }

  /// The key's entry, or else the free one where it would go.
  EMBSIM_HOST_DEVICE KeyEntry& probe(RawId key, int table) const {
    for (std::int64_t at = home(key, table);; at = after(at)) {
      const KeyEntry entry = entries[at];
      if ((entry.key == key && entry.table == table) || entry.slot == KeyEntry::kFree)
        return entries[at];
    }
  }

  KeyEntry* entries;
  std::int64_t size;
};

/// The free list. The last erasure listed the vacant slots below `end`, in ascending order, and
/// left `first` keys. Keys take the listed slots, and then those from `end` up.
struct VacantSlots {
  /// The slot of a key that is inserted when the index holds `keys` others.
  EMBSIM_HOST_DEVICE Slot next(std::int64_t keys) const {
    return keys < end ? listed[keys - first] : static_cast<Slot>(keys);
  }

  const Slot* listed = nullptr;
  std::int64_t first = 0;
  std::int64_t end = 0;
};

/// The base of the tuned backends' indexes, which keeps a `KeyTable` and rebuilds it to grow.
class ProbedIndex : public KeyIndex {
 public:
  explicit ProbedIndex(Stream& stream)
      : entries_(stream.backend(), kLeastSize), listed_(stream.backend()) {
    stream.fill(entries_.view(), 0xff);
  }

  std::int64_t erase(Stream& stream, View<TableKey> tags, const std::uint8_t* goes) final {
    const std::int64_t before = size();
    erase_and_list(stream, tags, goes, listed_.resize(tags.size()).data());
    vacant_ = {listed_.data(), size(), tags.size()};
    erased_ += before - size();
    return before - size();
  }

  void clear(Stream& stream) final {
    stream.fill(entries_.view(), 0xff);
    zero_size(stream);
    vacant_ = {};
    erased_ = 0;
  }

 protected:
  KeyTable table() const { return {entries_.data(), entries_.size()}; }
  const VacantSlots& vacant() const { return vacant_; }

  /// Makes sure that so many more keys fit.
  void make_room(Stream& stream, std::int64_t coming) {
    if (2 * (most_keys() + erased_ + coming) <= entries_.size()) return;
    const std::int64_t keys = size();
    if (2 * (keys + erased_ + batches_of_room(stream) * coming) <= entries_.size()) return;
    const Buffer<KeyEntry> old =
        std::exchange(entries_, Buffer<KeyEntry>(stream.backend(), 4 * (keys + coming)));
    erased_ = 0;
    stream.fill(entries_.view(), 0xff);
    if (keys > 0) place(stream, old.view());
    stream.synchronize();
  }

 private:
  static constexpr std::int64_t kLeastSize = 16;

  /// Copies the entries that hold a key into the table, which lacks those keys.
  virtual void place(Stream& stream, View<const KeyEntry> entries) = 0;
  /// Does the work of `erase`, and lists all the tags' slots that are then vacant.
  virtual void erase_and_list(Stream& stream, View<TableKey> tags, const std::uint8_t* goes,
                              Slot* listed) = 0;
  virtual void zero_size(Stream& stream) = 0;

  Buffer<KeyEntry> entries_;
  std::int64_t erased_ = 0;  ///< The entries that are `kErased`.
  Buffer<Slot> listed_;
  VacantSlots vacant_;
};

}  // namespace embsim
