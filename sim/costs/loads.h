#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "core/base/ratio.h"
#include "embsim/trace.h"
#include "runtime/sharding/sharding_plan.h"

// What each batch of a trace asks of each rank, whatever the hardware.

namespace embsim {

/// What one batch asks of one rank. "Distinct" counts a row once a batch.
struct RankLoad {
  double lookups = 0;
  double bags = 0;
  double row_bytes = 0;         ///< The size of the distinct rows.
  double state_bytes = 0;       ///< The size of those rows' optimizer state in HBM.
  double all_to_all_bytes = 0;  ///< The output that an all-to-all takes.
  double reduced_bytes = 0;     ///< The output that a reduce-scatter takes.

  double cached_lookups = 0;  ///< Lookups of cached tables, whether or not they hit.
  double fetched_bytes = 0;
  double written_back_bytes = 0;

  // What is served over the host link, since no cache holds it.
  double uncached_bytes = 0;  ///< The size of the distinct uncached rows.
  double repeated_bytes = 0;  ///< The size of repeated lookups of uncached rows.
  double host_state_bytes = 0;
};

struct BatchLoad {
  double input_ids = 0;  ///< The batch's ids before the postprocs.
  double input_bytes = 0;
  std::vector<RankLoad> ranks{};

  double received_bytes = 0;  ///< Each rank's share of the output.

  // The larger buffer of any rank, in each collective.
  double size_bytes = 0;
  double id_bytes = 0;
  double all_to_all_bytes = 0;
  double reduced_bytes = 0;
};

struct Loads {
  struct Rank {
    int tbes = 0;
    int caches = 0;
    int segments = 0;  ///< The features of all the rank's shards.
    double lock_bytes = 0;
  };

  std::vector<Rank> ranks;
  std::vector<BatchLoad> batches{};
  CollectiveBytes mean_bytes{};  ///< The mean of all full batches, without the all-reduce.
  bool is_cold_start = false;    ///< Some cache was still filling when the trace ended.
};

struct LoadOptions {
  std::optional<double> load_factor{};  ///< If set, replaces the plan's load factors.
  OptimizerType optimizer;
  std::int64_t batches;  ///< The last full batches to keep. Earlier ones warm the caches.
  const Backend* backend;
  int threads = 0;
  std::function<void(std::int64_t number, TraceBatch& batch)> postproc{};
  Progress progress{};
};

/// Replays the trace through FBGEMM's LRU caches.
Loads measure_loads(TraceReader& trace, const ShardingPlan& plan, const LoadOptions& options);

}  // namespace embsim
