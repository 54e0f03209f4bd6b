#pragma once

#include <cstdint>
#include <limits>
#include <span>

#include "core/ops/id_run.h"
#include "core/portable/buckets.h"
#include "core/portable/cached_rows.h"
#include "core/portable/table_key.h"
#include "embsim/collision.h"
#include "embsim/view.h"

// The arguments of the operators under managed-collision tables, whose map gives each raw id a
// slot. MCH keeps its ids sorted, and hash ZCH probes for them. One call serves all the maps of a
// kind, and never waits for the stream. Spans are on the host. Views and pointers are in the
// backend's memory.

namespace embsim {

/// The id in an empty slot of MCH, as in TorchRec. This id is never given a slot.
inline constexpr RawId kMchEmpty = std::numeric_limits<RawId>::max();
/// The id in an empty slot of hash ZCH, as in TorchRec. This id is never given a slot.
inline constexpr RawId kHashEmpty = -1;

/// Where the buckets of a map, or of one part of it, have their slots.
struct MapLayout {
  /// A bucket's first slot, counted from the first slot of this part.
  EMBSIM_HOST_DEVICE std::int64_t first_slot(int bucket) const {
    return slots.first(bucket) - first_row;
  }
  /// The slots of this part.
  EMBSIM_HOST_DEVICE std::int64_t rows() const { return first_slot(first_bucket + own_buckets); }
  /// The place of an id's bucket among this part's buckets.
  EMBSIM_HOST_DEVICE int own_bucket_of(RawId id) const { return buckets.of(id) - first_bucket; }

  bool operator==(const MapLayout&) const = default;

  Buckets buckets;
  EvenSplit slots;
  Row first_row = 0;  ///< This part's first slot, among the slots of the whole map.
  int first_bucket = 0;
  int own_buckets = buckets.count;
};

/// The ids that a batch has for a list of maps.
struct MapBatch {
  ConstRawIdView ids;
  /// The runs in ascending order, each with its map's place in the list as its table. Every id of a
  /// run belongs to a bucket of that map's part. Operators pass over the ids outside the runs.
  std::span<const IdRun> runs;
};

/// The arguments of `mch_find` and `hash_find`, which write each id's row and leave the maps as
/// they are. Some run of the batch is not empty.
struct MapLookup : MapBatch {
  RowIdView rows;
  View<std::uint8_t> owned;  ///< For each id, whether it has its row to itself.
};

/// A list of slots that have new owners, with each slot at most once and in no set order. A GPU
/// does not tell the host how many there are, so its lists are padded with unused entries.
struct Reassignments {
  std::int64_t size() const { return rows.size(); }

  EMBSIM_HOST_DEVICE void set(std::int64_t i, int table, Row row, RawId id, RawId former_id) const {
    tables[i] = table;
    rows[i] = row;
    ids[i] = id;
    former_ids[i] = former_id;
  }
  EMBSIM_HOST_DEVICE void set_unused(std::int64_t i) const { set(i, 0, -1, 0, 0); }

  View<std::int32_t> tables;  ///< The place of each slot's map in the operator's list.
  RowIdView rows;             ///< The slots. An unused entry has -1.
  RawIdView ids;
  RawIdView former_ids;  ///< The former owners, or the id of an empty slot.
};

/// One map of hash ZCH. The arrays are indexed by slot.
struct HashTable {
  bool operator==(const HashTable&) const = default;

  MapLayout layout;
  HashOptions options;
  RawId* held;
  std::int64_t* expiries;
};

/// The arguments of `hash_insert`. The ids that have a slot renew its expiry first. Then the other
/// ids look for a slot, in ascending order. Some run of the batch is not empty. The operator
/// returns how many entries of `reassigned` it wrote.
struct HashInsertion : MapBatch {
  std::int64_t now;
  Reassignments reassigned;  ///< Has room for all ids of the runs, and no more.
};

/// A search of MCH starts among the fences, which are every 2^kFenceBits-th of its sorted ids.
inline constexpr int kFenceBits = 4;
inline constexpr int kFenceSpacing = 1 << kFenceBits;

/// The buckets of an MCH map end to end, each by ascending id. Slots count from their bucket's
/// first. A bucket's last entry is always empty, and has the last slot, which all other ids share.
struct MchEntries {
  bool operator==(const MchEntries&) const = default;

  RawId* ids;
  Slot* slots;
  std::int64_t* counts;
  std::int32_t* last_steps;
};

/// The lookups that an MCH map has kept in this interval. The buckets share one list, in which each
/// bucket's lookups are in the order that they came.
struct MchHistory {
  struct Bucket {
    std::int32_t size;
    std::int32_t capacity;  ///< The most lookups that the bucket keeps, or 0 before its first.
  };
  struct Totals {
    std::int64_t size;       ///< The length of the list.
    std::int64_t uncounted;  ///< The lookups so far that found their bucket full.
  };

  bool operator==(const MchHistory&) const = default;

  RawId* ids;
  std::int32_t* steps;
  Bucket* buckets;  ///< One for each of the part's buckets.
  Totals* totals;
  std::int64_t bound;  ///< What the host knows the length to be at most, with this step's batch.
};

/// One map of MCH at one step.
///
/// `mch_record` adds a batch, which may be empty, to the histories. `mch_update` ends the interval
/// of each map that is due, of which there is at least one: in each bucket, the history's ids
/// compete with the residents for the slots. It writes `updated` and the fences, may overwrite
/// `entries`, and empties the history. It takes a list with room for each due map's
/// `most_reassigned()`, and returns how many entries of that list it wrote.
struct MchTable {
  std::int64_t most_reassigned() const {
    return is_due ? std::min(history.bound, layout.rows()) : 0;
  }

  bool operator==(const MchTable&) const = default;

  MapLayout layout;
  MchOptions options;
  MchEntries entries;
  RawId* fences;  ///< A backend that searches without the fences need not keep them up.
  MchHistory history;
  std::int32_t step;
  std::uint64_t seed;  ///< The seed and an id decide the probabilistic filter's draw.
  bool is_due;
  MchEntries updated;
};

/// The rows under one map.
struct MappedRows {
  TrainedTable rows;
  StateWidths state;
  std::uint64_t seed;  ///< The table's own, which with an id decides that id's fresh weights.
  float range;         ///< Fresh weights are uniform in [-range, range].
};

/// The arguments of `restart_rows`, which gives each reassigned slot its new owner's fresh weights,
/// and zeroes its optimizer state. The list is not empty.
struct RowRestarts {
  Reassignments reassigned;
  View<const MappedRows> tables;
  CachedRows cache;  ///< Has a location for each entry. A row's line is rewritten along with it.
};

/// The arguments of `prune_rows`, which sets a batch's lookups of reassigned slots to `kPruned`.
/// Neither the list nor the runs nor the rows are empty.
struct RowPruning {
  Reassignments reassigned;
  std::span<const std::int64_t> heights;  ///< The rows of each map.
  std::span<const IdRun> runs;
  RowIdView rows;
};

}  // namespace embsim
