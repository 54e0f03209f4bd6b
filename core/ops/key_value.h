#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/portable/table_key.h"
#include "embsim/backward.h"

// The arguments of the operators under key-value tables. Every view is in the backend's memory, and
// the first view of each struct is not empty.

namespace embsim {

/// The arguments of `init_rows`, which gives new rows their first weights, and zeroes their
/// optimizer state and usage.
struct RowInits {
  View<const Slot> slots;  ///< The distinct slots of the new rows.
  ConstRawIdView keys;
  int table;
  TrainedTable rows;
  StateWidths state;
  std::uint64_t seed;        ///< The seed, the table and a key decide that key's weights.
  float range;               ///< Weights are uniform in [-range, range].
  TableKey* tags = nullptr;  ///< Indexed by slot, as is `usage`. Both may be null.
  Usage* usage = nullptr;
  int first_column = 0;  ///< Where the rows start, if they are columns of wider rows.
};

/// The arguments of `update_usage`, which counts each lookup in its row's usage.
struct UsageUpdate {
  View<const Slot> slots;
  Usage* usage;
  std::int64_t now;
};

/// The arguments of `move_records`, which copies between records and arrays that are indexed by
/// slot. A record holds one slot's part of each array, side by side.
struct RecordMoves {
  enum Direction : std::uint8_t { gather, scatter };
  struct Array {
    std::byte* data;
    int bytes;  ///< The bytes of each slot: an even number, and perhaps 0.
  };

  View<const Slot> slots;  ///< The slot of each record; distinct for a scatter.
  Direction direction;
  std::array<Array, 5> arrays;
  View<std::byte> records;
};

/// Where `kv_cache_populate` found or put one key.
struct KeyPlace {
  CacheLine line;  ///< `kNotCached` if the key has none.
  bool hit;        ///< Whether the key was cached before the batch.
};

/// The arguments of `kv_cache_populate`, which takes one batch into an LRU cache of 32 ways whose
/// lines are tagged by table and key. Hits are stamped first. Then each miss in turn takes the line
/// of its set with the oldest stamp, or the first such line on a tie. A miss gets no line if this
/// batch has stamped the whole set.
struct KeyPlacing {
  View<const TableKey> keys;  ///< The batch's distinct keys.
  View<TableKey> tags;
  View<std::int64_t> stamps;  ///< When each line was last used, or 0 if it is not valid.
  std::int64_t now;           ///< Above every stamp; or 0, to find the hits and change nothing.
  View<KeyPlace> places;
  const std::int32_t* sets = nullptr;  ///< If not null, each key's set, in place of its hash.
};

}  // namespace embsim
