#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/portable/table_key.h"
#include "embsim/backward.h"

// The arguments of the operators under key-value tables. Every view is in the backend's memory, and
// the first of each struct is not empty.

namespace embsim {

/// Gives rows their first weights, and no state or usage.
struct RowInits {
  View<const Slot> slots;  ///< Distinct.
  View<const RawId> keys;
  int table;
  TrainedTable rows;
  StateWidths state;
  std::uint64_t seed;        ///< With the table and a key, it decides that key's weights.
  float range;               ///< They are uniform within this of 0.
  TableKey* tags = nullptr;  ///< By slot, as is `usage`. Both may be null.
  Usage* usage = nullptr;
  int first_column = 0;  ///< Of these rows, within wider ones.
};

/// Counts each lookup in its row's usage.
struct UsageUpdate {
  View<const Slot> slots;
  Usage* usage;
  std::int64_t now;
};

/// Copies between arrays by slot, and records that hold a slot's part of each array side by side.
struct RecordMoves {
  enum Direction : std::uint8_t { gather, scatter };
  struct Array {
    std::byte* data;
    int bytes;  ///< For each slot; even, and perhaps 0.
  };

  View<const Slot> slots;  ///< Distinct, to scatter.
  Direction direction;
  std::array<Array, 5> arrays;
  View<std::byte> records;
};

struct KeyPlace {
  CacheLine line;  ///< `kNotCached` if the key has none.
  bool hit;
};

/// One batch in an LRU cache of 32 ways whose lines are tagged by table and key. Hits are stamped
/// first. Then each miss in turn takes the line of its set with the oldest stamp, the first on a
/// tie, unless all are this batch's.
struct KeyPlacing {
  View<const TableKey> keys;  ///< Distinct.
  View<TableKey> tags;
  View<std::int64_t> stamps;  ///< 0 in a line that is not valid.
  std::int64_t now;           ///< Above every stamp; or 0, to find the hits and change nothing.
  View<KeyPlace> places;
  const std::int32_t* sets = nullptr;  ///< By key, in place of those that its hash gives.
};

}  // namespace embsim
