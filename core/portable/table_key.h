#pragma once

#include <cstdint>

#include "core/portable/element_math.h"
#include "embsim/types.h"

namespace embsim {

/// Where a keyed row lies for now. Backends may differ in it, and agree only by key.
using Slot = std::int32_t;
inline constexpr Slot kNoSlot = -1;

/// Whose row a slot or a record holds. No value of the key is set aside to say "none".
struct TableKey {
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

}  // namespace embsim
