#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "embsim/cache_counts.h"
#include "embsim/fields.h"
#include "embsim/optimizer.h"
#include "embsim/policy.h"
#include "embsim/sharding.h"
#include "embsim/trace.h"

namespace embsim {

/// Every policy runs at every size. Give the sizes in one of the two ways; with neither, a table
/// has the load factor of the sharding's file, or else FBGEMM's default of 0.2.
struct ReplayOptions {
  std::vector<std::string> policies{"fbgemm-lru"};
  std::vector<double> load_factors{};      ///< Shares of the cached tables' rows.
  std::vector<std::int64_t> cache_rows{};  ///< Sizes of each TBE's cache.

  int ways = kCacheWays;  ///< The lines in a set; 64 is possible for FBGEMM's LRU and LFU.
  /// The batches that prefetch runs ahead, with their lines locked: 1 for `prefetch_pipeline`.
  int prefetch_depth = 0;
  Multipass multipass{};
  int lookahead = 8;  ///< The later batches that the policy `lookahead` knows.

  ShardingOptions sharding{};
  /// Adds counts for each table, the causes of misses, the bytes that are moved, and the samples
  /// that hit entirely. FBGEMM's caches then take two or three times as long.
  bool explain = false;
  /// The optimizer whose state to count: by default that of the sharding's file, or else row-wise
  /// Adagrad. Element-wise state is in host memory, and so adds to the bytes that are moved.
  std::optional<OptimizerType> optimizer{};
  std::int64_t warmup = 0;  ///< The first batches, which are replayed but not counted.
  bool per_batch = false;   ///< A history has single batches, and not up to 100 runs of them.

  std::string backend = "simd";
  StreamOptions stream{};
  /// Called now and then with the share of the work that is done.
  std::function<void(double)> progress{};

  /// The turn of the policies that can take either. By default it is `batch` if some policy of the
  /// run takes no other, as FBGEMM's do, and else `lookup`.
  std::optional<Turn> turn{};
  /// Each policy that takes one lookup at a time runs with each of these admission rules: "none",
  /// "tinylfu", "count" or a plugin's name.
  std::vector<std::string> admissions{"none"};
  int admit_count = 2;  ///< The lookups after which the rule "count" admits a row.
  Plugins plugins{};    ///< Your own policies and rules, which `policies` and `admissions` name.

  // Either of these two puts DRAM and an SSD below every cache, and each size is tried with each
  // cache. With neither, a key-value table has the store that the sharding's file gives it.
  std::vector<std::int64_t> dram_rows{};   ///< The rows of the DRAM below each cache.
  std::vector<std::int64_t> dram_bytes{};  ///< Each rank's DRAM, for all its caches.
  std::string dram_policy = "lru";         ///< A policy that takes one lookup at a time.
  double step_us = 100'000;  ///< The time of a batch, which turns the tiers' counts into rates.
};
Fields fields_of(ReplayOptions& options);

struct ReplayResult {
  std::string backend;
  std::int64_t batches = 0;
  std::int64_t cached_rows = 0;  ///< The height of all cached tables together.
  std::int64_t warmup = 0;
  int ranks = 1;
  std::int64_t caches = 1;  ///< The TBEs that have a cache.
  std::vector<CacheResult> results{};
  std::vector<std::string> warnings{};
  double step_us = 0;  ///< The time of a batch that the tiers' rates assume.
};
Fields fields_of(const ReplayResult& result);

/// Runs the trace once through all the caches.
ReplayResult replay(TraceReader& trace, const ReplayOptions& options = {});

}  // namespace embsim
