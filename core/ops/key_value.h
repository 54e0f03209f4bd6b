#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "core/portable/table_key.h"
#include "embsim/backward.h"

// The arguments of the operators under key-value tables. Every view is in the backend's memory, and
// the first view of each struct is not empty.

namespace embsim {

/// The arguments of `init_rows`, which gives new rows their first weights, and zeroes their
/// optimizer state.
struct RowInits {
  View<const Slot> slots;  ///< The distinct slots of the new rows. Any `kNoSlot` is skipped.
  const TableKey* tags;    ///< The table and key of each slot.
  TrainedTable rows;
  StateWidths state;
  const std::uint64_t* seeds;  ///< By table. A table's seed and a key decide that key's weights.
  float range;                 ///< Weights are uniform in [-range, range].
  int first_column = 0;        ///< Where the rows start, if they are columns of wider rows.
};

/// A record, and each part of it, starts at a multiple of this many bytes.
inline constexpr int kRecordAlignment = 16;

/// The bytes that a part takes in a record.
EMBSIM_HOST_DEVICE constexpr int padded_part(int bytes) {
  return ceil_div(bytes, kRecordAlignment) * kRecordAlignment;
}

/// The arguments of `move_records`, which copies between records and arrays that are indexed by
/// slot. A record holds one slot's part of each array, side by side and padded with zeros. A gather
/// from `kNoSlot`, or from a slot whose tag is not valid, only zeroes the record's tag. A scatter
/// to `kNoSlot` does nothing.
struct RecordMoves {
  enum Direction : std::uint8_t { gather, scatter };
  struct Array {
    std::byte* data;
    int bytes;  ///< The bytes of each slot: an even number, and perhaps 0.
  };

  /// The slot of record `i`.
  EMBSIM_HOST_DEVICE Slot slot_of(std::int64_t i) const {
    const Slot listed = slots == nullptr ? static_cast<Slot>(first_slot + i) : slots[i];
    return redirect == nullptr || listed == kNoSlot ? listed : redirect[listed];
  }
  EMBSIM_HOST_DEVICE const TableKey* tags() const {
    return reinterpret_cast<const TableKey*>(arrays[0].data);
  }
  int record_bytes() const {
    int bytes = 0;
    for (const Array& array : arrays) bytes += padded_part(array.bytes);
    return bytes;
  }

  View<std::byte> records;
  Direction direction;
  const Slot* slots = nullptr;     ///< The slot of each record; distinct for a scatter.
  const Slot* redirect = nullptr;  ///< If not null, `slots` are positions in this list of slots.
  Slot first_slot = 0;             ///< If `slots` is null, the slots count up from this one.
  std::array<Array, 5> arrays{};   ///< The tags come first.
};

/// The test of the eviction rules that go by age or count. By default every row has lapsed.
struct Lapse {
  /// Decays a row's count, and then says whether the row has lapsed.
  EMBSIM_HOST_DEVICE bool operator()(Usage& usage) const {
    if (count_decay != 1)
      usage.count = static_cast<std::int64_t>(static_cast<double>(usage.count) * count_decay);
    return usage.last_seen <= seen_by && usage.count <= most_count;
  }

  std::int64_t seen_by = std::numeric_limits<std::int64_t>::max();
  std::int64_t most_count = std::numeric_limits<std::int64_t>::max();
  double count_decay = 1;
};

/// Which rows a round of eviction removes. By default it removes all.
struct EvictionRound {
  enum Kind : std::uint8_t {
    lapsed,  ///< The rows that `lapse` picks.
    /// The rows whose norm is below `min_norm`. Squares are summed as doubles, in the columns'
    /// order.
    small,
    oldest,  ///< The `excess` rows that come first by last lookup, then table, then key.
  };

  Kind kind = lapsed;
  Lapse lapse{};
  float min_norm = 0;
  std::int64_t excess = 0;  ///< From 1 to the number of rows.
};

/// The arguments of `select_evicted`, which sets `goes` to 1 at each slot whose row a round
/// removes, and to 0 at all others.
struct EvictionChoice {
  View<const TableKey> tags;
  Usage* usage;
  TrainedTable rows;
  EvictionRound round;
  std::uint8_t* goes;
};

/// The arguments of `count_rows`, which counts the rows whose count is at most `most_count`.
struct RowCounting {
  View<const TableKey> tags;
  const Usage* usage;
  std::int64_t most_count;
  View<std::int64_t> found;  ///< The number of those rows is added to its one element.
};

/// Where `kv_cache_populate` found or put one key.
struct KeyPlace {
  CacheLine line;  ///< `kNotCached` if the key has none.
  bool hit;        ///< Whether the key was cached before the batch.
};

/// The arguments of `kv_cache_populate`, which takes one batch into an LRU cache of 32 ways whose
/// lines are tagged by table and key. Hits are stamped first. Then the misses take turns, by table
/// and then in the order given. Each takes the line of its set with the oldest stamp, or the first
/// such line on a tie. A miss gets no line if this batch has stamped the whole set.
struct KeyPlacing {
  /// The number by which a stable sort brings each set's misses together, and in turn.
  EMBSIM_HOST_DEVICE std::int64_t turn_of(std::int64_t set, int table) const {
    return set << table_bits | (table_bits == 0 ? 0 : table);
  }

  View<const TableKey> keys;  ///< The batch's distinct keys. One that is not valid gets no line.
  View<TableKey> tags;
  View<std::int64_t> stamps;  ///< When each line was last used, or 0 if it is not valid.
  std::int64_t now;           ///< Above every stamp; or 0, to find the hits and change nothing.
  View<KeyPlace> places;
  int table_bits = 0;  ///< The bits of a table's number; or 0 if the keys are in order of table.
  const std::int32_t* sets = nullptr;  ///< If not null, each key's set, in place of its hash.
  /// If not null, bit i % 32 of its word i / 32 gets whether key i is a hit.
  std::uint32_t* hit_bits = nullptr;
};

/// The arguments of `drop_cached_rows`, which invalidates the tag of each slot at which `goes` is
/// set. The first slots are the cache's lines, and it frees each line that is left without a row.
struct CachedRowDrops {
  View<const std::uint8_t> goes;
  TableKey* slot_tags;
  View<TableKey> line_tags;
  std::int64_t* stamps;
  View<std::int64_t> dropped;  ///< The number of rows that go is added to its one element.
};

static_assert(kNotCached == kNoSlot, "A line serves as a slot.");

/// What `list_misses` counted.
struct MissCounts {
  std::int64_t misses = 0;
  std::int64_t unplaced = 0;  ///< The misses that have no line.
};

/// The arguments of `list_misses`, which lists the valid keys that missed the cache, in order, and
/// gives each a slot: its line, or else the next slot of the scratch pad.
struct MissListing {
  EMBSIM_HOST_DEVICE bool has_missed(std::int64_t i) const {
    return !places[i].hit && keys[i].valid != 0;
  }
  /// Writes all that is listed of key `i`, given the counts of the keys before it.
  EMBSIM_HOST_DEVICE void list(std::int64_t i, bool missed, const MissCounts& before) const {
    const CacheLine line = places[i].line;
    const Slot slot = line != kNotCached ? line : static_cast<Slot>(first_of_pad + before.unplaced);
    fills[i] = missed ? slot : kNoSlot;
    if (missed && missed_keys != nullptr) missed_keys[before.misses] = keys[i];
    if (missed && missed_lines != nullptr) missed_lines[before.misses] = line;
  }

  View<const TableKey> keys;
  const KeyPlace* places;
  Slot first_of_pad;
  Slot* fills;  ///< Gets each key's slot if it missed, and else `kNoSlot`.
  MissCounts* counts;
  TableKey* missed_keys = nullptr;  ///< If not null, gets the key of each miss.
  Slot* missed_lines = nullptr;     ///< If not null, gets the line of each miss, or `kNoSlot`.
};

/// The arguments of `use_cached_rows`, which follows the loading of a batch's missed rows. A key
/// whose slot does not have its tag by then has no row. If it is admitted, it gets a header. If
/// not, it gets `kNoSlot`, and its slot is emptied; it keeps its line, which saves asking the store
/// again. Each row's lookups count in its usage unless `now` is `kUncounted`.
struct CachedRowUse {
  View<const TableKey> keys;  ///< The batch's distinct keys, which index the next four arrays.
  const Usage* lookups;       ///< Has as its count what each key's lookups add up to.
  const KeyPlace* places;
  Slot* fills;      ///< As `list_misses` wrote them. Only the slots of new rows are left in it.
  Slot* key_slots;  ///< Gets each key's slot.
  View<const Slot> ordinals;  ///< Where each lookup's key is in `keys`.
  Slot* slots;                ///< Gets each lookup's slot.
  RowHeaders headers;
  KeyAdmission admission;
  std::int64_t now;
  View<std::int64_t> created;    ///< The number of new rows is added to its one element.
  View<std::int64_t> unknown{};  ///< If not empty, so is the number of misses that had no row.
};

}  // namespace embsim
