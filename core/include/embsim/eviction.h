#pragma once

#include <cstdint>

#include "embsim/fields.h"

namespace embsim {

/// Where a key-value module keeps its rows. The choice changes no result.
enum class Store : std::uint8_t {
  resident,  ///< All in the backend's memory, with no cache.
  dram,      ///< In the host's memory, below a cache.
  rocksdb,   ///< On disk, below a cache.
};

/// Which rows a key-value table evicts. A row that is exactly at a threshold stays.
enum class EvictionRule : std::uint8_t {
  none,
  age,            ///< Rows whose last lookup is more than `ttl` behind the clock.
  count,          ///< Rows whose lookups, after decay, are fewer than `min_count`.
  age_and_count,  ///< Rows that both `age` and `count` would evict.
  l2_norm,        ///< Rows whose weights have a norm below `min_norm`.
  /// The least recently used rows, until `max_rows` and `max_bytes` hold. On a tie, the row with
  /// the lower table and key goes.
  oldest,
};

/// When and by which rule a key-value module evicts rows. `EvictionRule` explains the thresholds.
struct Eviction {
  EvictionRule rule = EvictionRule::none;
  std::int64_t ttl = 0;
  std::int64_t min_count = 0;
  double count_decay = 1;  ///< Each round multiplies the counts by this, and rounds them down.
  float min_norm = 0;

  // A round of eviction runs after a step if any of these three calls for one; 0 means never. Each
  // shard has the limits to itself.

  std::int64_t every_steps = 0;
  std::int64_t max_rows = 0;
  std::int64_t max_bytes = 0;
};
Fields fields_of(Eviction& eviction);

}  // namespace embsim
