#pragma once

#include <bitset>
#include <map>
#include <vector>

#include "sim/costs/cost_model.h"
#include "sim/planner/search_space.h"

namespace embsim {

using ShardingTypes = std::bitset<kShardings>;

/// A plan under search, whose cost is quick to find again after a change to one table.
///
/// The simulator is too slow to time every such change. So the cost is a weighted sum of each
/// stage's time on its slowest rank, where a stage's weight is how much of an added microsecond the
/// simulator shows in the step. A stage that the schedule hides thus weighs little.
///
/// While two ranks are equally slow, no change to one table lowers a maximum. So the cost can be
/// blurred, which moves each maximum over the ranks towards their mean.
class Proposal {
 public:
  /// The proposal starts with no table placed, and with every stage exposed.
  Proposal(SearchSpace& space, const Schedule& schedule, const ModelShape& model);
  Proposal(const Proposal&) = delete;
  Proposal& operator=(const Proposal&) = delete;

  const Choices& choices() const { return choices_; }
  /// Places a table, which is first taken from where it is.
  void put(int table, const Choice& choice);
  void take(int table);
  void put_all(const Choices& choices);

  /// Sets the blur, from 0 for the maximum to 1 for the mean.
  void blur(double share);
  /// Takes the fixed costs of these types' TBEs and collectives as paid, so that the first table of
  /// a type costs no more than the next. With no types, costs are the true ones again.
  void prepay(ShardingTypes types);
  /// The weighted sum of the stages' times, in microseconds.
  double cost();
  /// The weighted time of a rank that had only this load.
  double cost_alone(const RankLoad& load);
  /// How much a rank stands to lose by more work: its weighted time, and its part in the
  /// collectives.
  double burden(int rank);
  /// The share of a rank's budget of HBM that is in use.
  double fullness(int rank) const { return ranks_[rank].hbm_bytes / space_.budget.hbm_bytes; }
  double buffer_bytes(int rank) const { return ranks_[rank].buffer_bytes; }
  /// How far the ranks are over their budgets of HBM, and the hosts over theirs of DRAM. Each is a
  /// sum of shares of one budget.
  double hbm_excess() const;
  double dram_excess() const;
  double excess() const { return hbm_excess() + dram_excess(); }

  /// Simulates a few steps on all ranks. This and `learn_weights` end any blur and prepayment.
  double step_us();
  /// Moves the weights half way to those that the simulator gives for the plan as it is now.
  void learn_weights();

 private:
  struct Tbe {
    int shards = 0;
    int cached = 0;
    TbeKind kind{};
  };
  struct Rank {
    RankLoad of_shards{};
    std::map<int, Tbe> tbes{};
    double hbm_bytes = 0;
    double buffer_bytes = 0;
    bool has_changed = true;
    std::vector<StageCost> costs{};  ///< The cost of each of `stages_`, but for the collectives.
    double weighted_us = 0;
  };

  void add(int table, int sign);
  /// Brings the loads and the stages' costs up to date.
  void refresh();
  Exchanges blurred_exchanges() const;

  SearchSpace& space_;
  const Schedule& given_schedule_;
  Schedule schedule_;  ///< The given schedule, with the stage that data-parallel tables would add.
  Choices choices_;
  std::vector<bool> is_placed_;
  std::vector<Rank> ranks_;
  std::vector<RankTraffic> traffic_;
  std::vector<double> dram_bytes_;  ///< By host.
  Loads loads_;
  Cluster cluster_;  ///< Reads `loads_`.
  bool has_changed_ = true;
  double blur_ = 0;
  ShardingTypes prepaid_;
  double replica_bytes_ = 0;

  std::vector<const Stage*> stages_;  ///< The stages that the schedule runs.
  std::vector<StageCost> slowest_;    ///< Each stage's cost on its slowest rank, as blurred.
  std::vector<double> weights_;
  double launch_us_ = 0;  ///< The busiest host thread's time in launches, as blurred.
  double launch_weight_ = 0;
  double collective_us_per_byte_ = 0;
};

}  // namespace embsim
