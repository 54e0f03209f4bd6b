#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/portable/int_array.h"
#include "core/portable/table_key.h"
#include "embsim/backend.h"
#include "embsim/batch.h"

namespace embsim {

/// A batch whose indices are keys. Its offsets say which feature, and so which table, each is of.
struct KeyBatch {
  /// Keys that are all of one table, and so need no offsets. The result refers to `table`.
  static KeyBatch of_table(ConstRawIdView keys, const int& table) {
    return {{BatchShape::fixed(1, 1), keys, {}}, {&table, 1}};
  }

  std::int64_t size() const { return bags.indices.size(); }
  int features() const { return static_cast<int>(feature_table_map.size()); }
  /// Where a feature's keys start, if the offsets are on the host. `feature` may be `features()`.
  std::int64_t start_of(int feature) const {
    if (feature == features()) return size();
    return feature == 0 ? 0 : IntArray(bags.offsets)[bags.shape.first_bag(feature)];
  }
  /// What a lookup of a feature adds to its row's count.
  int increment_of(int feature) const { return increments.empty() ? 1 : increments[feature]; }

  JaggedView bags;
  std::span<const int> feature_table_map;
  std::span<const int> increments{};  ///< By feature, from 0 to 2^22; or empty for 1 each.
  KeyAdmission admission{};
};

/// How many batches of new keys to leave room for. With room for two, a GPU's host can queue a
/// batch before it knows how many keys the last one added.
inline int batches_of_room(const Stream& stream) {
  return stream.backend().memory() == Memory::host ? 1 : 2;
}

/// A map from a table and a key to a slot, kept by a backend. Every view is in the backend's
/// memory, and none is empty. Only `size` and `erase` wait for the backend, unless the map grows.
class KeyIndex {
 public:
  KeyIndex() = default;
  KeyIndex(const KeyIndex&) = delete;
  KeyIndex& operator=(const KeyIndex&) = delete;
  virtual ~KeyIndex() = default;

  /// The number of keys, once all queued insertions have run.
  virtual std::int64_t size() const = 0;
  /// A bound on `size` that takes no wait. It is exact when nothing is queued.
  virtual std::int64_t most_keys() const { return size(); }

  /// Writes each key's slot, or `kNoSlot`.
  virtual void find(Stream& stream, const KeyBatch& batch, View<Slot> slots) = 0;
  /// Writes the slot of the tag with which each record starts, or `kNoSlot` if that tag is absent
  /// or not valid. There are as many records as slots.
  virtual void find_records(Stream& stream, View<const std::byte> records, View<Slot> slots) = 0;

  /// Writes each key's slot. Absent keys take the lowest vacant slots, in the order that they first
  /// appear, and get their headers; those that the batch does not admit get `kNoSlot`. Then each
  /// lookup counts in its row's usage, unless `now` is `kUncounted`. Returns the slots that were
  /// taken, perhaps among entries of `kNoSlot`; that list is valid until the next call. On a stream
  /// that has met bad input, a GPU inserts and counts nothing, and every slot is `kNoSlot`.
  virtual View<const Slot> find_or_insert(Stream& stream, const KeyBatch& batch, View<Slot> slots,
                                          const RowHeaders& headers, std::int64_t now) = 0;

  /// Removes the key of each slot at which `goes` is set, and invalidates its tag. The tags must
  /// cover every slot in use. Returns how many keys it removed.
  virtual std::int64_t erase(Stream& stream, View<TableKey> tags, const std::uint8_t* goes) = 0;
  /// Removes all keys, and keeps the memory.
  virtual void clear(Stream& stream) = 0;
};

}  // namespace embsim
