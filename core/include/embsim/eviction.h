#pragma once

#include <cstdint>

#include "embsim/fields.h"

namespace embsim {

/// Where a key-value module keeps its rows. It changes no result.
enum class Store : std::uint8_t {
  resident,  ///< All in the backend's memory, with no cache.
  dram,      ///< In the host's memory, below a cache.
  rocksdb,   ///< On disk, below a cache.
};

/// Which rows of a key-value table go. A row exactly at a threshold stays.
enum class EvictionRule : std::uint8_t {
  none,
  age,            ///< The clock is more than `ttl` past its last lookup.
  count,          ///< Its lookups, after decay, are fewer than `min_count`.
  age_and_count,  ///< Both.
  l2_norm,        ///< Its weights' norm is below `min_norm`.
  oldest,  ///< The least recently used, down to `max_rows` and `max_bytes`. On a tie, the lower
           ///< table and key.
};

struct Eviction {
  EvictionRule rule = EvictionRule::none;
  std::int64_t ttl = 0;
  std::int64_t min_count = 0;
  double count_decay = 1;  ///< Each round multiplies the counts by this, and rounds them down.
  float min_norm = 0;

  // A round runs after a step if any of these says so. 0 is never. Limits are each part's own.

  std::int64_t every_steps = 0;
  std::int64_t max_rows = 0;
  std::int64_t max_bytes = 0;
};
Fields fields_of(Eviction& eviction);

}  // namespace embsim
