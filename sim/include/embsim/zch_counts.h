#pragma once

#include <cstdint>

namespace embsim {

/// How a way of giving raw ids their rows has fared.
struct ZchCounts {
  std::int64_t lookups = 0;
  std::int64_t collisions = 0;  ///< Lookups served by a row that the id does not own.
  std::int64_t evictions = 0;
  std::int64_t came_back = 0;  ///< Evictions after which that id was looked up again.

  // The two levels below are those at the end.

  std::int64_t live_ids = 0;  ///< The ids that own a row.
  /// The size of rows, optimizer state and the map, as upstream stores them.
  std::int64_t bytes = 0;

  /// Lookups that do not find the id's own trained row: the collisions, the refused, and an
  /// evicted id's lookups in the batch that gives it a new row.
  std::int64_t lost_lookups = 0;
  std::int64_t refused = 0;  ///< Lookups that read zeros, because their id was not admitted.

  ZchCounts& operator+=(const ZchCounts& other) {
    lookups += other.lookups;
    collisions += other.collisions;
    evictions += other.evictions;
    came_back += other.came_back;
    live_ids += other.live_ids;
    bytes += other.bytes;
    lost_lookups += other.lost_lookups;
    refused += other.refused;
    return *this;
  }
};

}  // namespace embsim
