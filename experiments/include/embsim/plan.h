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
#include "embsim/pipeline.h"
#include "embsim/sharding.h"
#include "embsim/trace.h"

namespace embsim {

struct PlanOptions {
  /// The bytes of each rank's HBM for tables, caches and optimizer state. By default, those get
  /// what the hardware has beside the dense model, the activations and the embeddings' buffers.
  std::optional<std::int64_t> budget{};
  /// The optimizer whose state to count: by default that of the sharding's file, or else row-wise
  /// Adagrad.
  std::optional<OptimizerType> optimizer{};
  /// The ranks and hosts. The search keeps any sharding, ranks of a table and grouping that these
  /// options or their file give, and chooses the rest.
  ShardingOptions sharding{};
  bool prefetch_pipeline = false;
  /// If given, the plan is written there for `ShardingOptions::file`.
  std::filesystem::path output{};
  int threads = 0;
  /// Called now and then with the share of the work that is done.
  std::function<void(double)> progress{};
  /// Replace the output even if it is not a plan as embsim wrote it.
  bool overwrite = false;

  /// A built-in schedule or a TOML file. By default `sparse-dist`, or `prefetch` with
  /// `prefetch_pipeline`.
  std::string schedule{};
  /// The hardware, the dense model and the postprocs. Its schedules, sharding, sizes of
  /// tiers, optimizer and `run` are not used. With no hardware named, times are those of an `h100`,
  /// and so is the memory unless there is a budget.
  PipelineOptions simulation{};
  /// The plan that the job runs today, in `file` or `contents`. It is one of the trials, and a
  /// profile is taken to be of it. The simulation's `module` and `store` do not change it.
  ShardingOptions baseline{};
};
Fields fields_of(PlanOptions& options);

struct TablePlan {
  std::string name;
  Sharding sharding = Sharding::table_wise;
  std::vector<int> ranks{};
  int shard_dim = 0;  ///< The width of the table's first shard.
  Placement placement = Placement::cached;
  double cache_load_factor = 0;  ///< 1 on the device, and 0 on the host.
  /// The table's HBM on all ranks, in TBEs of its own. The cache of a key-value TBE counts whole
  /// for its first table, and not for the others.
  std::int64_t bytes = 0;
  std::vector<double> pooling_factors{};  ///< The ids that each feature has in a sample.
  std::string compute_kernel{};           ///< TorchRec's name for the placement.
  /// For a key-value table, TorchRec's setting of that name: the most MiB of a shard's cache.
  std::optional<std::int64_t> max_l1_cache_size{};
  std::int64_t rows = 0;
  int dim = 0;
  std::vector<std::int64_t> row_sizes{};  ///< The height of each block, unless they are even.
  std::vector<int> column_sizes{};        ///< The width of each slice, unless they are even.
  std::optional<Store> store{};           ///< What lies below a key-value table's cache.
  /// For `dram_ssd`, TorchRec's setting of that name: the GiB of DRAM of its TBE on each rank.
  std::optional<double> l2_cache_size{};
  std::optional<Module> module{};  ///< The table's kind, if that is not the trace's.
  /// For a key-value table, the earlier table whose TBE it shares, with the cache and the DRAM.
  std::optional<std::string> shares_with{};
};

/// A plan that was simulated in full.
struct PlanTrial {
  /// "merged", "one_tbe_per_table" or "single_load_factor" for the ways to cache the tables of the
  /// search's best plan, "runner_up" for another plan of the search, or "baseline".
  std::string name;
  std::int64_t bytes = 0;  ///< The HBM of the rank that needs most.
  bool fits = false;
  CacheResult replay{};  ///< The counts of FBGEMM's caches: `kv` for key-value tables, or LRU.
  double step_us = 0;
  std::string summary{};  ///< How many tables have each sharding and placement.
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

  int ranks = 1;
  int ranks_per_host = 1;
  std::vector<CommDtype> comm_dtype{};  ///< Forward's and backward's.
  OptimizerType optimizer{};
  std::int64_t dram_bytes = 0;  ///< The memory of the host that needs most.
  double step_us = 0;
  /// The stage with the most time on the critical path, among those that a plan can change.
  std::string bound{};
  PipelineResult simulation{};  ///< What `pipeline` gives for the plan.
  std::int64_t ssd_bytes = 0;   ///< What the tables take of the SSDs of the host that needs most.
};
Fields fields_of(const PlanResult& result);

/// Searches each table's sharding, ranks, placement and load factor for the least simulated step.
PlanResult plan(TraceReader& trace, const PlanOptions& options);

}  // namespace embsim
