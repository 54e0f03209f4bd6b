#pragma once

#include <string>
#include <vector>

#include "sim/planner/planner.h"

namespace embsim {

/// A plan that is worth simulating in full, under its name among `PlanResult::trials`.
struct Entrant {
  bool may_win() const { return fits && keeps_given; }

  std::string name;
  ShardingPlan plan;
  bool fits;
  /// Whether it has the modules, stores, shardings and ranks that the user has asked for.
  bool keeps_given = true;
};

/// The search's best plan with each way to group its caches, and the next few plans. The first fits
/// unless the caches of its merged TBEs cannot, and then the second does.
std::vector<Entrant> entrants_of(const std::vector<Finalist>& finalists, const Survey& survey,
                                 const Budget& budget);

/// The plan that the job runs today. Since it does run, its buffers are taken to fit.
Entrant baseline_of(ShardingPlan today, const ShardingPlan& given, const Budget& budget);

/// Whether no table of the plan is cached or on the host.
bool lies_in_hbm(const ShardingPlan& plan);

/// Says how many tables have each sharding, and how many are not in HBM: "20 dp, 6 rw; 2 cached".
std::string summary_of(const ShardingPlan& plan);

}  // namespace embsim
