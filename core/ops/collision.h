#pragma once

#include <cstdint>
#include <limits>

#include "core/portable/buckets.h"
#include "core/portable/table_key.h"
#include "embsim/collision.h"
#include "embsim/view.h"

// The arguments of the operators under managed-collision tables, whose map gives each raw id a
// slot. MCH keeps its ids sorted, and hash ZCH probes for them. Every view is in the backend's
// memory, and the first view of each struct is not empty.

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

  Buckets buckets;
  EvenSplit slots;
  Row first_row;  ///< This part's first slot, among the slots of the whole map.
};

/// Reports that a slot has a new owner.
struct Reassignment {
  Row row;  ///< Negative in an entry that is not used.
  RawId id;
  RawId former_id;  ///< The former owner, or the id of an empty slot.
};

/// A search of MCH starts among the fences, which are every 2^kFenceBits-th of its sorted ids.
inline constexpr int kFenceBits = 4;
inline constexpr int kFenceSpacing = 1 << kFenceBits;

/// The arguments of `mch_find` and `hash_find`, which write each id's row and leave the map as it
/// is. Every id belongs to a bucket of this part of the map.
struct MapLookup {
  ConstRawIdView ids;
  MapLayout layout;
  ConstRawIdView held;     ///< The ids of MCH in order, or those of hash ZCH by slot.
  View<const Slot> slots;  ///< For MCH: the slot of each id in `held`.
  HashOptions hash;
  RowIdView rows;
  View<std::uint8_t> owned;  ///< For each id, whether it has its row to itself.
  /// For MCH: where a backend may keep every `kFenceSpacing`-th of `held` between calls.
  RawIdView fences{};
  bool fences_are_stale = true;
};

/// One bucket of MCH, by ascending id. Slots count from the bucket's first. The last entry is
/// always empty, and has the last slot, which all other ids share.
struct MchEntries {
  RawId* ids;
  Slot* slots;
  std::int64_t* counts;
  std::int32_t* last_steps;
};

/// The arguments of `mch_update`, which ends an interval in one bucket: the interval's ids compete
/// with the residents for the slots. The operator waits for the stream, and returns how many slots
/// it reassigned.
struct MchUpdate {
  ConstRawIdView history;          ///< The ids that were looked up in the interval.
  View<const std::int32_t> steps;  ///< The step of each id in `history`, ascending.
  std::int32_t step;               ///< The current step.
  MchOptions options;
  std::uint64_t seed;  ///< The seed and an id decide the probabilistic filter's draw.
  std::int64_t size;   ///< The entries in `before`, and in `after`.
  MchEntries before;   ///< The bucket so far, which the operator may overwrite.
  MchEntries after;    ///< Receives the updated bucket.
  /// Receives the slots that change owner, best newcomer first. It is as long as the history.
  View<Reassignment> reassigned;
};

/// The arguments of `hash_insert`. The ids that have a slot renew its expiry first. Then the other
/// ids look for a slot, by bucket and ascending id. The operator waits for the stream, and returns
/// how many entries of `reassigned` it wrote.
struct HashInsertion {
  ConstRawIdView ids;
  MapLayout layout;
  HashOptions options;
  std::int64_t now;
  RawIdView held;
  View<std::int64_t> expiries;
  View<Reassignment> reassigned;  ///< Receives the slots that change owner. As long as `ids`.
};

}  // namespace embsim
