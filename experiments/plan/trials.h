#pragma once

#include <string>
#include <vector>

#include "sim/planner/planner.h"

namespace embsim {

/// A plan that is worth simulating in full, under its name among `PlanResult::trials`.
struct Entrant {
  std::string name;
  ShardingPlan plan;
  bool fits;
};

/// The search's best plan with each way to group its caches, and the next few plans. The first fits
/// unless the caches of its merged TBEs cannot, and then the second does.
std::vector<Entrant> entrants_of(const std::vector<Finalist>& finalists, OptimizerType optimizer);

/// Says how many tables have each sharding, and how many are not in HBM: "20 dp, 6 rw; 2 cached".
std::string summary_of(const ShardingPlan& plan);

}  // namespace embsim
