#pragma once

#include <map>
#include <memory>
#include <vector>

#include "sim/planner/survey.h"

// The ways in which TorchRec can hold each table, and what each way asks of the ranks.

namespace embsim {

/// The memory that a plan may use.
struct Budget {
  double hbm_bytes;   ///< Each rank's bytes for tables, caches and optimizer state.
  double dram_bytes;  ///< Each host's bytes for the tables that are not in HBM.
  OptimizerType optimizer;
  /// Whether the embeddings' own buffers, which depend on the plan, must fit in `hbm_bytes` too.
  bool includes_buffers = false;
  KeptRows kept_rows{};
  double ssd_bytes = 0;  ///< Each host's drives, which the tables of a fixed size must fit on.
  /// Whether tables that fit nowhere else may go to an SSD.
  bool may_offload = false;
  double dram_batches = 0;  ///< The search takes DRAM above an SSD to hold so many batches' rows.
  double keep_batches = 0;  ///< The batches whose ids make `kept_rows`.
};

/// Where a table's rows lie.
struct Storage {
  Placement placement;
  std::optional<double> load_factor{};

  void apply_to(ShardedTable& table) const {
    table.spec.placement = placement;
    table.load_factor = load_factor;
  }
};

/// What a table asks of one rank.
struct Share {
  RankLoad load{};
  Traffic traffic{};
  double rows = 0;
  double hbm_bytes = 0;
  double buffer_bytes = 0;  ///< The part of `hbm_bytes` that is for buffers.
  double dram_bytes = 0;
};

/// One way to split a table, as it would lie on the lowest ranks.
struct Split {
  ShardedTable table;
  /// How many ranks or hosts the search chooses for the shards, or 0 if those cannot move.
  int places = 0;
  int ranks_per_place = 1;
  std::vector<Storage> storages{};  ///< Those that could fit, from the least HBM to the most.
};

/// One table's part of a plan.
struct Choice {
  bool operator==(const Choice&) const = default;

  int split = 0;
  int storage = 0;
  std::vector<int> places{};
};
using Choices = std::vector<Choice>;

class SearchSpace {
 public:
  /// What a table asks of the ranks under one split and storage.
  struct Demand {
    std::vector<Share> shares;  ///< By the rank that has the share while the split is not moved.
    int tbe = 0;                ///< A rank's shards with the same number share a TBE.
    Sharding travels_as{};
  };

  /// The search keeps each sharding and ranks that the user has given in the plan.
  SearchSpace(const ShardingPlan& given, const Survey& survey, const Hardware& hardware,
              Budget budget);

  int tables() const { return static_cast<int>(splits_.size()); }
  const std::vector<Split>& splits(int table) const { return splits_[table]; }
  const Split& split(int table, const Choice& choice) const { return splits_[table][choice.split]; }
  const Demand& demand(int table, int split, int storage);
  /// The rank to which a choice moves one of its split's ranks.
  int rank_of(int table, const Choice& choice, int unmoved) const;
  ShardingPlan plan_of(const Choices& choices) const;

  const ShardingPlan& given;
  const Survey& survey;
  const Hardware& hardware;
  const Budget budget;

 private:
  std::vector<Storage> storages_of(int table, const ShardedTable& split);

  ShardingPlan scratch_;  ///< The plan in which one table at a time is tried.
  std::vector<std::vector<Split>> splits_;
  std::map<std::tuple<int, int, int>, Demand> demands_;
  std::map<ShardingPlan::TbeKey, int> tbe_numbers_;
};

/// Rounds a load factor down to three digits, so that it is easy to read and to copy.
double round_load_factor(double exact);
/// Whether FBGEMM can number the lines of each of the table's caches.
bool has_few_enough_lines(const ShardingPlan& plan, int table);

}  // namespace embsim
