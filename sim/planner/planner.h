#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sim/costs/cost_model.h"
#include "sim/planner/search_space.h"

namespace embsim {

/// A plan that the search has found.
struct Finalist {
  ShardingPlan plan;
  double estimated_us = 0;  ///< The step on the survey's mean batch.
  /// Each rank's HBM that is left for tables, caches and optimizer state, beside its buffers.
  std::vector<double> room{};
};

/// Searches for the plans with the least step under a schedule. It gives the best for each set of
/// sharding types that it has met, the fastest first, but after those any that exceed the SSDs. It
/// throws if none fits in HBM and DRAM. Tables that fit in neither are offloaded, and still need
/// `with_sized_dram`. One of the first two plans may have the other key-value tables offloaded too.
std::vector<Finalist> search_plans(ShardingPlan given, const Survey& survey,
                                   const Hardware& hardware, Budget budget,
                                   const Schedule& schedule, const ModelShape& model,
                                   const Progress& progress);

/// Whether every rank's tables, caches and optimizer state are within its room, and every host's
/// within the budget's DRAM and SSDs.
bool fits(const ShardingPlan& plan, const std::vector<double>& room, const Budget& budget);

/// The plan under a grouping, with its load factors lowered as far as it takes to fit. Caches that
/// are shared can be larger than the search has counted, since all lines are as wide as the widest.
/// The caches of virtual tables come out in whole MiB.
ShardingPlan regrouped(const Finalist& finalist, ShardingPlan::Grouping grouping,
                       const Budget& budget);

/// The plan with all tables but the replicas cached at the largest load factor that fits, if any
/// does.
std::optional<ShardingPlan> with_single_load_factor(const Finalist& finalist, const Budget& budget);

}  // namespace embsim
