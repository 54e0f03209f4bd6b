#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "embsim/cache.h"
#include "embsim/trace.h"

namespace embsim {

/// Every policy runs at every size. Give the sizes in one of the two ways; with neither, the load
/// factor is FBGEMM's default of 0.2.
struct ReplayOptions {
  std::vector<std::string> policies{"fbgemm-lru"};
  std::vector<double> load_factors{};  ///< Shares of the cached tables' rows.
  std::vector<std::int64_t> cache_rows{};
  /// The batches that prefetch runs ahead, with their lines locked: 1 for `prefetch_pipeline`.
  int prefetch_depth = 0;
  Multipass multipass{};
  std::string backend = "simd";
  StreamOptions stream{};
  /// Called now and then with the share of the work that is done.
  std::function<void(double)> progress{};
};

/// The totals after some number of batches.
struct CacheProgress {
  std::int64_t batches = 0;
  std::int64_t lookups = 0;
  std::int64_t misses = 0;
};

/// One policy at one size. Pruned ids and those of uncached tables are not lookups.
struct CacheResult {
  std::string policy;
  std::optional<double> load_factor{};  ///< If the size was given as one.
  std::int64_t cache_rows = 0;          ///< As built, which is in whole sets.
  std::int64_t cache_sets = 0;
  std::int64_t lookups = 0;
  std::int64_t misses = 0;            ///< Lookups whose row was absent before their batch.
  std::int64_t distinct_lookups = 0;  ///< Each id once a batch.
  std::int64_t distinct_misses = 0;
  std::optional<UvmCacheStats> uvm_cache_stats{};  ///< For FBGEMM's policies.
  std::vector<CacheProgress> history{};            ///< Up to 100 points; the last is the total.

  /// Per lookup, and per distinct id of a batch. NaN if there were none.
  double hit_rate() const;
  double distinct_hit_rate() const;
};

struct ReplayResult {
  std::string backend;
  std::int64_t batches = 0;
  std::int64_t cached_rows = 0;  ///< The height of all cached tables together.
  std::vector<CacheResult> results{};
  std::vector<std::string> warnings{};
};

/// Runs the trace once through all the caches, each of which serves all its cached tables.
ReplayResult replay(TraceReader& trace, const ReplayOptions& options = {});

}  // namespace embsim
