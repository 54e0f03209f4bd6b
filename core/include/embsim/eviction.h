#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "embsim/fields.h"

namespace embsim {

/// Where a key-value module keeps its rows. The choice changes no result.
enum class Store : std::uint8_t {
  resident,  ///< All in the backend's memory, with no cache.
  dram,      ///< In the host's memory, below a cache.
  rocksdb,   ///< On disk, below a cache.
  dram_ssd,  ///< Below a cache: the recently used rows in the host's memory, and the rest on disk.
};

/// Whether a store keeps rows on disk, in RocksDB.
constexpr bool uses_ssd(Store store) { return store == Store::rocksdb || store == Store::dram_ssd; }

/// Which rows a key-value table evicts. A row that is exactly at a threshold stays.
enum class EvictionRule : std::uint8_t {
  none,
  age,            ///< Rows whose last lookup is more than `ttl` behind the clock.
  count,          ///< Rows whose lookups, after decay, are fewer than `min_count`.
  age_and_count,  ///< Rows that both `age` and `count` would evict.
  l2_norm,        ///< Rows whose weights have a norm below `min_norm`.
  // The three rules below rank the rows, and evict until `keep_share` of the limit is left.

  oldest,  ///< The least recently used rows. On a tie, the row with the lower table and key goes.
  /// The rows whose lookups have added up the least of their `feature_scores`. As in FBGEMM, the
  /// threshold is rounded up to the next multiple of 0.2, and every row up to it goes.
  feature_score,
  score,  ///< The rows to which your own `score` gives the least. On a tie, the `oldest` goes.
};

/// All the rows that one table has in one shard. The arrays are by row.
struct RowUsage {
  std::span<const std::int64_t> keys;
  std::span<const std::int64_t> last_seen;  ///< The time of each row's last lookup.
  std::span<const std::int64_t> counts;     ///< Each row's lookups since it was made.
  std::int64_t now;
};

/// Gives each row a score, which says how much it deserves to stay. The rows come in no particular
/// order, and several threads may call at once.
using EvictionScore = std::function<std::vector<double>(const RowUsage& rows)>;

/// When and by which rule a key-value module evicts rows. `EvictionRule` explains the thresholds.
struct Eviction {
  EvictionRule rule = EvictionRule::none;
  std::int64_t ttl = 0;
  std::int64_t min_count = 0;
  double count_decay = 1;  ///< Each round multiplies the counts by this, and rounds them down.
  float min_norm = 0;

  // A round of eviction runs after a step if any of these four calls for one; 0 means never. Each
  // shard has the limits, `max_rows` and `max_bytes`, to itself.

  std::int64_t every_steps = 0;
  std::int64_t max_rows = 0;
  std::int64_t max_bytes = 0;
  std::optional<std::int64_t> min_free_bytes{};  ///< A round runs if the host has less memory free.

  std::int64_t free_check_steps = 1000;  ///< How often the free memory is looked at.
  /// The steps after a round before a limit may start another, or ten times as many if the round
  /// left too many rows. The default is 0 for `oldest` and `score`. For FBGEMM's rules it is 600,
  /// which is FBGEMM's minute at ten steps a second.
  std::optional<std::int64_t> pause_steps{};

  double keep_share = 1;
  /// What a lookup of each feature adds to its row's score, to the nearest thousandth. The default
  /// is 1.
  std::vector<double> feature_scores{};
  EvictionScore score{};
};
Fields fields_of(Eviction& eviction);

}  // namespace embsim
