#pragma once

#include <cstdint>

#include "core/portable/table_key.h"
#include "embsim/backend.h"

namespace embsim {

/// A key and its slot.
struct KeyEntry {
  RawId key;
  Slot slot;  ///< Negative in an entry that holds no key.
};

/// A map from each of a table's keys to its slot, kept by a backend. Every view is in the backend's
/// memory, and none is empty.
class KeyIndex {
 public:
  KeyIndex() = default;
  KeyIndex(const KeyIndex&) = delete;
  KeyIndex& operator=(const KeyIndex&) = delete;
  virtual ~KeyIndex() = default;

  /// Writes each key's slot, or `kNoSlot`.
  virtual void find(Stream& stream, ConstRawIdView keys, View<Slot> slots) = 0;

  /// Writes each key's slot. Absent keys take the first slots of `vacant`, in no set order, and are
  /// written to the same places of `inserted`; both arrays are as long as `keys`. Waits for the
  /// stream, and returns how many keys it inserted.
  virtual std::int64_t find_or_insert(Stream& stream, ConstRawIdView keys, View<Slot> slots,
                                      View<const Slot> vacant, RawIdView inserted) = 0;

  /// Adds entries, whose keys must be distinct and absent.
  virtual void insert(Stream& stream, View<const KeyEntry> entries) = 0;
  /// Removes keys, which must be distinct and present.
  virtual void erase(Stream& stream, ConstRawIdView keys) = 0;
};

}  // namespace embsim
