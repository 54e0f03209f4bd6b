#pragma once

#include <cstdint>
#include <limits>

#include "core/portable/buckets.h"
#include "core/portable/table_key.h"
#include "embsim/collision.h"
#include "embsim/view.h"

// The arguments of the operators under managed collision. Every view is in the backend's memory,
// and the first of each struct is not empty.

namespace embsim {

/// What an empty slot holds, as upstream. Such an id is never given a slot.
inline constexpr RawId kMchEmpty = std::numeric_limits<RawId>::max();
inline constexpr RawId kHashEmpty = -1;

/// Where the buckets of a map, or of one part of it, have their slots.
struct MapLayout {
  EMBSIM_HOST_DEVICE std::int64_t first_slot(int bucket) const {
    return slots.first(bucket) - first_row;
  }

  Buckets buckets;
  EvenSplit slots;
  Row first_row;  ///< Of this part, among the whole's.
};

/// A slot has a new owner.
struct Reassignment {
  Row row;  ///< Negative in an entry that is not used.
  RawId id;
  RawId former_id;  ///< Or the mark of an empty slot.
};

inline constexpr int kFenceBits = 4;
inline constexpr int kFenceSpacing = 1 << kFenceBits;

/// Reads a map. The ids are all of its part's buckets.
struct MapLookup {
  View<const RawId> ids;
  MapLayout layout;
  View<const RawId> held;  ///< The ids of MCH in order, or those of hash ZCH by slot.
  View<const Slot> slots;  ///< For MCH.
  HashOptions hash;
  View<Row> rows;
  View<std::uint8_t> owned;  ///< Whether the id has that row to itself.
  /// For MCH: where a backend may keep every `kFenceSpacing`-th of `held` between calls.
  View<RawId> fences{};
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

/// The end of an interval in one bucket. The operator waits, and returns how many slots it
/// reassigned.
struct MchUpdate {
  View<const RawId> history;
  View<const std::int32_t> steps;  ///< Of each of those, ascending.
  std::int32_t step;
  MchOptions options;
  std::uint64_t seed;  ///< With an id, it decides the probabilistic filter's draw.
  std::int64_t size;
  MchEntries before;  ///< It may be spoilt.
  MchEntries after;
  View<Reassignment> reassigned;  ///< As long as the history. The best newcomer comes first.
};

/// Stamps the ids that have a slot. Then the others look for one, by bucket and ascending id. The
/// operator waits, and returns how many entries of `reassigned` it wrote.
struct HashInsertion {
  View<const RawId> ids;
  MapLayout layout;
  HashOptions options;
  std::int64_t now;
  View<RawId> held;
  View<std::int64_t> expiries;
  View<Reassignment> reassigned;  ///< As long as the ids.
};

}  // namespace embsim
