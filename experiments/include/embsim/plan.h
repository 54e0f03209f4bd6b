#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "embsim/cache_counts.h"
#include "embsim/fields.h"
#include "embsim/optimizer.h"
#include "embsim/sharding.h"
#include "embsim/trace.h"

namespace embsim {

struct PlanOptions {
  /// The bytes of each rank's HBM for tables, caches and optimizer state.
  std::int64_t budget = 0;
  /// The optimizer whose state to count: by default that of the sharding's file, or else row-wise
  /// Adagrad.
  std::optional<OptimizerType> optimizer{};
  /// Where the tables are. `one_tbe_per_table` forces that grouping; otherwise the planner chooses.
  ShardingOptions sharding{};
  bool prefetch_pipeline = false;
  /// If given, the plan is written there for `ShardingOptions::file`.
  std::filesystem::path output{};
  int threads = 0;
  /// Called now and then with the share of the work that is done.
  std::function<void(double)> progress{};
  /// Replace the output even if it is not a plan as embsim wrote it.
  bool overwrite = false;
};
Fields fields_of(PlanOptions& options);

struct TablePlan {
  std::string name;
  Sharding sharding = Sharding::table_wise;
  std::vector<int> ranks{};
  int shard_dim = 0;  ///< The width of the table's first shard.
  Placement placement = Placement::cached;
  double cache_load_factor = 0;           ///< 1 on the device, and 0 on the host.
  std::int64_t bytes = 0;                 ///< The table's HBM on all ranks, in TBEs of its own.
  std::vector<double> pooling_factors{};  ///< The ids that each feature has in a sample.
  std::string compute_kernel{};           ///< TorchRec's name for the placement.
  /// For a virtual table, TorchRec's setting of that name: the most MiB of a shard's cache.
  std::optional<std::int64_t> max_l1_cache_size{};
};

/// One way to use the budget, replayed through FBGEMM's LRU cache.
struct PlanTrial {
  std::string name;        ///< "merged", "one_tbe_per_table" or "single_load_factor".
  std::int64_t bytes = 0;  ///< The HBM of the rank that needs most.
  bool fits = false;
  CacheResult replay{};
};

struct PlanResult {
  std::int64_t budget = 0;
  std::int64_t bytes = 0;  ///< The HBM of the rank that needs most.
  std::int64_t batches = 0;
  bool one_tbe_per_table = false;
  bool prefetch_pipeline = false;
  std::vector<TablePlan> tables{};
  std::vector<PlanTrial> trials{};
  int chosen = 0;  ///< The trial that the other members describe.
  /// Python that defines `fused_params` for TorchRec's sharder, `constraints` for its planner,
  /// and with several ranks `per_param_sharding`, which keeps the plan's ranks.
  std::string fused_params{};
  std::vector<std::string> notes{};
  std::vector<std::string> warnings{};
};
Fields fields_of(const PlanResult& result);

/// Chooses placements and load factors within the budget, to move few bytes over the host link.
PlanResult plan(TraceReader& trace, const PlanOptions& options);

}  // namespace embsim
