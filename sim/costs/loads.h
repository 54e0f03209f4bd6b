#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "core/base/ratio.h"
#include "embsim/trace.h"
#include "runtime/sharding/sharding_plan.h"

// What each batch of a trace asks of each rank, whatever the hardware.

namespace embsim {

/// "Distinct" counts a row once a batch.
struct RankLoad {
  double lookups = 0;
  double bags = 0;
  double row_bytes = 0;         ///< Of its distinct rows.
  double state_bytes = 0;       ///< Of their optimizer state in HBM.
  double all_to_all_bytes = 0;  ///< Its output, by the collective that takes it.
  double reduced_bytes = 0;

  double cached_lookups = 0;  ///< Those of cached tables, whether or not they hit.
  double fetched_bytes = 0;
  double written_back_bytes = 0;

  // These are served over the host link.
  double uncached_bytes = 0;  ///< Of distinct rows.
  double repeated_bytes = 0;  ///< Of those rows' other lookups.
  double host_state_bytes = 0;
};

struct BatchLoad {
  double input_ids = 0;  ///< Before the postprocs.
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
    int segments = 0;  ///< Features of shards.
    double lock_bytes = 0;
  };

  std::vector<Rank> ranks;
  std::vector<BatchLoad> batches{};
  CollectiveBytes mean_bytes{};  ///< Of all full batches, and without the all-reduce.
  bool is_cold_start = false;    ///< Some cache was still filling when the trace ended.
};

struct LoadOptions {
  std::optional<double> load_factor{};  ///< In place of the plan's.
  OptimizerType optimizer;
  std::int64_t batches;  ///< The last full ones. The others only warm the caches.
  const Backend* backend;
  int threads = 0;
  std::function<void(std::int64_t number, TraceBatch& batch)> postproc{};
  Progress progress{};
};

/// Replays the trace through FBGEMM's LRU caches.
Loads measure_loads(TraceReader& trace, const ShardingPlan& plan, const LoadOptions& options);

}  // namespace embsim
