#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/base/ratio.h"
#include "embsim/cache_counts.h"
#include "embsim/optimizer.h"
#include "embsim/trace.h"
#include "runtime/sharding/sharding_plan.h"
#include "sim/policies/cache_policy.h"

namespace embsim {

/// The DRAM between every cache and an SSD. With no size, the plan's own stores hold.
struct DramChoice {
  bool has_size() const { return rows || bytes; }

  std::optional<std::int64_t> rows{};   ///< For each cache.
  std::optional<std::int64_t> bytes{};  ///< For each rank, whose caches share them by their sizes.
  ChosenPolicy policy{{.name = "lru"}};
};

/// A policy and a size for every TBE's cache. With no size, the plan's own load factors give it.
struct CacheChoice {
  ChosenPolicy policy;
  std::optional<double> load_factor{};
  std::optional<std::int64_t> rows{};
  std::optional<DramChoice> dram{};  ///< Without it, the tiers below the caches are not followed.
  /// The policy of the key-value tables' caches, if it is not `policy`. Neither may look ahead.
  std::optional<ChosenPolicy> key_value_policy{};
};

/// The caches that FBGEMM gives a plan: `kv` for key-value tables, and `fbgemm-lru` for the others.
CacheChoice planned_caches(const ShardingPlan& plan);

struct SimulationOptions {
  PolicyOptions policy;  ///< The options that all caches have in common.
  OptimizerType optimizer;
  bool explain = true;
  std::int64_t warmup = 0;
  bool per_batch = false;  ///< Whether the history has every batch, or up to 100 runs of them.
  int threads = 0;
  Progress progress{};
  /// May change each batch before it is routed, as a postproc does.
  std::function<void(std::int64_t number, TraceBatch& batch)> rework{};
};

/// Runs the trace through all the caches at once, and gives a result for each choice.
std::vector<CacheResult> simulate(TraceReader& trace, const ShardingPlan& plan,
                                  const std::vector<CacheChoice>& choices,
                                  const SimulationOptions& options);

}  // namespace embsim
