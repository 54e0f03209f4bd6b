#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "embsim/cache.h"
#include "embsim/fields.h"
#include "embsim/tiers.h"

namespace embsim {

/// What some caches did over some batches. docs/reference/simulator.md defines each count. Pruned
/// ids and the ids of uncached tables are not lookups.
struct CacheCounts {
  std::int64_t lookups = 0;
  std::int64_t misses = 0;            ///< Lookups whose row was absent when their turn came.
  std::int64_t distinct_lookups = 0;  ///< Lookups, with each id counted once a batch.
  std::int64_t distinct_misses = 0;

  // The counts below are 0 unless the result is `explained`. The first four sum to `misses`.
  std::int64_t cold_misses = 0;
  std::int64_t capacity_misses = 0;
  std::int64_t conflict_misses = 0;
  std::int64_t locked_misses = 0;

  std::int64_t rows_fetched = 0;
  std::int64_t rows_written_back = 0;
  /// Lookups that were served from host memory, including those of host tables.
  std::int64_t uncached_lookups = 0;
  std::int64_t bytes_to_gpu = 0;
  std::int64_t bytes_to_host = 0;

  /// The samples, or 0 with variable batch sizes, whose bags are not samples.
  std::int64_t samples = 0;
  std::int64_t samples_all_hit = 0;

  /// The share of lookups that hit. Each rate is NaN if there is nothing to divide by.
  double hit_rate() const;
  double distinct_hit_rate() const;
  double all_hit_share() const;
  std::int64_t link_bytes() const { return bytes_to_gpu + bytes_to_host; }

  CacheCounts& operator+=(const CacheCounts& more);
  bool operator==(const CacheCounts&) const = default;
};
Fields fields_of(const CacheCounts& counts);

/// A rate in a long run, and the range in which it should lie.
struct SteadyRate {
  double rate = std::numeric_limits<double>::quiet_NaN();
  double low = rate;
  double high = rate;
};

struct TableCounts : CacheCounts {
  std::string name;
  SteadyRate steady_distinct_hit_rate{};
};

struct RankCounts : CacheCounts {
  std::int64_t cache_rows = 0;
  std::vector<TierCounts> tiers{};
};

struct BatchCounts : CacheCounts {
  std::int64_t first_batch = 0;
  std::int64_t batches = 0;
};

/// One policy at one size, over all TBEs and ranks, after the warm-up.
struct CacheResult : CacheCounts {
  std::string policy;
  /// Whether a lookup's turn comes with its batch, and not after the lookup before.
  bool by_batch = false;
  bool explained = false;  ///< Whether the result has `tables`, causes of misses and bytes.
  std::optional<double> load_factor{};  ///< The size, if it was given as a load factor.
  std::int64_t cache_rows = 0;  ///< The rows of all caches as they were built, in whole sets.
  std::int64_t cache_sets = 0;
  /// FBGEMM's own counters, for its policies and `kv`.
  std::optional<UvmCacheStats> uvm_cache_stats{};
  std::vector<TableCounts> tables{};
  std::vector<RankCounts> ranks{};
  std::vector<BatchCounts> history{};  ///< Runs of batches, in order.
  /// Whether every cache has missed as many rows as it holds. If not, nothing has had to make room
  /// yet, and the counts are those of a cold start and not of a steady state.
  bool filled = true;
  /// The batches that filling takes, warm-up included. If the caches have not filled, this is an
  /// estimate, or nothing if they have room for every row that will come.
  std::optional<std::int64_t> batches_to_fill{};
  /// The distinct hit rate once the cold start is over. It is measured on the batches after each
  /// cache filled, or estimated if too few of those are in the trace.
  SteadyRate steady_distinct_hit_rate{};
  bool steady_is_estimate = false;

  /// The tiers of the caches that have a store, from HBM down. The members below go with them.
  std::vector<TierCounts> tiers{};
  /// The rows that DRAM can hold above the SSD, for all caches, if it has a limit.
  std::optional<std::int64_t> dram_rows{};
  /// Whether each such DRAM has had to hand rows down. If not, its SSD has had no work yet.
  bool dram_filled = true;
  std::int64_t stored_bytes = 0;  ///< The size of all rows at the end, in whichever tier.
  double seconds = 0;             ///< How long the counted batches would take.

  /// The rank with the most bytes over its host link if those are known, or else with the most
  /// distinct misses.
  int worst_rank() const;
};
Fields fields_of(const CacheResult& result);

}  // namespace embsim
