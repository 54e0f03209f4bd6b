#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "core/base/ratio.h"
#include "embsim/trace.h"
#include "sim/costs/exchanges.h"
#include "sim/costs/kernel_costs.h"
#include "sim/policies/policy_choice.h"
#include "sim/sizing/guesses.h"

// What each batch of a trace asks of each rank.

namespace embsim {

/// What one batch asks of one rank.
struct RankLoad {
  /// The load of one shard alone.
  static RankLoad of(const Hardware& hardware, const ShardLoad& shard);

  RankLoad operator+(const RankLoad& more) const;
  RankLoad operator*(double factor) const;

  TbeWork work{};
  double lookups = 0;
  double bags = 0;
  double cached_lookups = 0;  ///< Lookups of cached tables, whether or not they hit.
  double output_bytes = 0;
};

struct BatchLoad {
  double input_ids = 0;  ///< The batch's ids before the postprocs.
  double input_bytes = 0;
  std::vector<RankLoad> ranks{};
  double received_bytes = 0;  ///< Each rank's share of the embeddings.
  Exchanges exchanges{};
};

/// The load of a batch as it is read, before any rank has work.
BatchLoad input_of(const TraceSchema& schema, const TraceBatch& batch, int ranks);

struct Loads {
  /// Whether some cache had not filled before the kept batches, so that its traffic is an estimate.
  bool is_estimate() const { return !guessed_ranks.empty(); }
  /// The same loads with the caches' misses at one end of their range.
  Loads at(Guess guess) const;
  /// What all ranks of a host ask of their stores in one batch.
  StoreWork stores_of(const BatchLoad& batch, int host) const;

  int ranks = 1;
  int ranks_per_host = 1;
  double replica_bytes = 0;  ///< The size of the data-parallel tables, which every rank has whole.
  std::vector<double> lock_bytes{};  ///< The size of each rank's locks on cache lines.
  std::vector<BatchLoad> batches{};
  CollectiveBytes mean_bytes{};  ///< The mean of all full batches, without the all-reduce.
  /// Each batch's `ranks` under each guess, if some cache's traffic is an estimate.
  std::vector<Guesses<std::vector<RankLoad>>> guessed_ranks{};
  TierTotals tiers{};  ///< The traffic of the key-value tables, in all of `batches`.
};

struct LoadOptions {
  std::optional<double> load_factor{};  ///< If set, replaces the plan's load factors.
  OptimizerType optimizer;
  std::int64_t batches;  ///< The last full batches to keep. Earlier ones warm the caches.
  const Backend* backend;
  int threads = 0;
  std::function<void(std::int64_t number, TraceBatch& batch)> postproc{};
  Progress progress{};
  PolicyChoice policy{};  ///< Of every cache. It must not need to see later batches.
  /// Without these, no table is taken to have new rows, and no tier to have room for all rows.
  KeptRows kept_rows{};
  std::vector<double> new_rows{};  ///< By table, the rows that a batch adds to `kept_rows`.
};

/// Counts the lookups of each shard, and replays those of cached tables through their
/// caches and stores. A cache or a DRAM that had not filled before the kept batches moves what it
/// would in a long run.
Loads measure_loads(TraceReader& trace, const ShardingPlan& plan, const Hardware& hardware,
                    const LoadOptions& options);

}  // namespace embsim
