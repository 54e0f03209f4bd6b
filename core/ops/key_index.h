#pragma once

#include <cstdint>

#include "core/portable/table_key.h"
#include "embsim/backend.h"

namespace embsim {

struct KeyEntry {
  RawId key;
  Slot slot;  ///< Negative in an entry that holds no key.
};

/// The slot of each of a table's keys. Every view is in the backend's memory, and none is empty.
class KeyIndex {
 public:
  KeyIndex() = default;
  KeyIndex(const KeyIndex&) = delete;
  KeyIndex& operator=(const KeyIndex&) = delete;
  virtual ~KeyIndex() = default;

  /// Writes each key's slot, or `kNoSlot`.
  virtual void find(Stream& stream, View<const RawId> keys, View<Slot> slots) = 0;

  /// The same, but absent keys take the first slots of `vacant`, in no set order, and are written
  /// to the same places of `inserted`. Both are as long as `keys`. Waits, and returns how many.
  virtual std::int64_t find_or_insert(Stream& stream, View<const RawId> keys, View<Slot> slots,
                                      View<const Slot> vacant, View<RawId> inserted) = 0;

  /// Distinct keys that are absent.
  virtual void insert(Stream& stream, View<const KeyEntry> entries) = 0;
  /// Distinct keys that are present.
  virtual void erase(Stream& stream, View<const RawId> keys) = 0;
};

}  // namespace embsim
