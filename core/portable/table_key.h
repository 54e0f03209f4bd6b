#pragma once

#include <cstdint>

#include "core/portable/element_math.h"
#include "core/portable/random.h"
#include "embsim/types.h"

namespace embsim {

/// Where a keyed row lies for now.
using Slot = std::int32_t;
inline constexpr Slot kNoSlot = -1;

/// Whose row a slot or a record holds. No value of the key is set aside to say "none".
struct alignas(16) TableKey {
  /// One number for the table and key together, from which a cache takes the set.
  EMBSIM_HOST_DEVICE std::int64_t mixed() const {
    return static_cast<std::int64_t>(key + fmix64(table));
  }
  bool operator==(const TableKey&) const = default;

  RawId key = 0;
  std::int32_t table = 0;
  std::int32_t valid = 0;
};

/// When a row was last looked up and how often, which decides its eviction.
struct Usage {
  std::int64_t last_seen = 0;
  std::int64_t count = 0;
};

/// The time of lookups that are not to count in their rows' usage.
inline constexpr std::int64_t kUncounted = -1;

/// Says whether a key without a row gets one in this step. The answer is drawn from the key and the
/// step alone, so it is the same in any shard and store, and after a resume.
struct KeyAdmission {
  EMBSIM_HOST_DEVICE bool operator()(RawId key) const {
    return chance >= 1 || Random(key, step).uniform() < chance;
  }

  double chance = 1;
  std::int64_t step = 0;
};

/// The tags and usage of keyed rows, by slot. Either both arrays are given, or neither.
struct RowHeaders {
  /// Gives a slot to a new row.
  EMBSIM_HOST_DEVICE void start(Slot slot, const TableKey& tag) const {
    if (tags == nullptr) return;
    tags[slot] = tag;
    usage[slot] = {};
  }

  TableKey* tags = nullptr;
  Usage* usage = nullptr;
};

}  // namespace embsim
