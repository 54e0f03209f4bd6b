#pragma once

#include <optional>

#include "core/portable/random.h"
#include "sim/planner/proposal.h"

namespace embsim {

/// Builds a proposal and improves it, a table or two at a time. Its random choices are the same in
/// every run.
class LocalSearch {
 public:
  LocalSearch(SearchSpace& space, Proposal& proposal) : space_(space), proposal_(proposal) {}

  /// The splits of each table that have one of these types, or all of a table's if none has.
  std::vector<std::vector<int>> splits_with(ShardingTypes types) const;
  /// Lets the calls that follow choose only from `splits_with(types)`.
  void allow(ShardingTypes types) { allowed_ = splits_with(types); }

  /// Places all tables anew, the largest first, each where it adds least to the cost.
  void place_greedily();
  /// Chooses every table's storage anew, to make the best of the ranks' HBM. Shards do not move.
  void pack_memory();
  /// Simulated annealing over so many changes. From stage to stage, the temperature halves, the
  /// blur falls, and the price of being over a budget doubles. This returns the best plan that
  /// fitted in the latest stage that had one, and leaves the proposal with the last plan, which may
  /// not fit.
  /// A later `first_stage` keeps more of the plan as it is.
  std::optional<Choices> anneal(std::int64_t changes, int first_stage);

 private:
  using Change = std::vector<std::pair<int, Choice>>;

  std::vector<int> choose_places(int table, const Choice& choice, double noise);
  /// Each of these changes the proposal, and returns the choices that it has replaced.
  Change split_anew(int table);
  Change move_shard(int table);
  Change move_tbe(int table);
  Change swap_shards(int table, int other);
  Change store_anew(int table);
  Change change_something();
  /// One stage of annealing, in which a whole budget of excess costs `price`.
  std::optional<Choices> wander(std::int64_t changes, double temperature, double price);

  template <class T>
  int any_of(const std::vector<T>& list) {
    return static_cast<int>(random_.below(std::ssize(list)));
  }

  SearchSpace& space_;
  Proposal& proposal_;
  std::vector<std::vector<int>> allowed_;
  Random random_{0};
};

}  // namespace embsim
