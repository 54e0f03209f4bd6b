#include "embsim/plan.h"

#include <algorithm>

#include "core/files.h"
#include "core/text.h"
#include "embsim/backends.h"
#include "embsim/error.h"
#include "experiments/cache_sizes.h"
#include "experiments/torchrec_snippet.h"
#include "runtime/plan_file.h"
#include "sim/memory_model.h"
#include "sim/planner.h"
#include "sim/simulation.h"

namespace embsim {
namespace {

using Grouping = ShardingPlan::Grouping;

std::int64_t whole_bytes(double bytes) {
  return static_cast<std::int64_t>(std::min(bytes, 0x1p62));
}

/// Trials are numbered from 1, after the pass that measures the curves.
PlanTrial try_out(TraceReader& trace, const ShardingPlan& plan, const PlanOptions& options,
                  const char* name, int number) {
  const std::int64_t bytes = whole_bytes(most_hbm_bytes(plan, options.optimizer));
  const SimulationOptions simulation{
      .policy = {.backend = &find_backend("simd"),
                 .prefetch_depth = options.prefetch_pipeline ? 1 : 0},
      .optimizer = options.optimizer,
      .threads = options.threads,
      .progress = progress_between(options.progress, number / 4.0, (number + 1) / 4.0)};
  return {name, bytes, bytes <= options.budget,
          simulate(trace, plan, {{"fbgemm-lru"}}, simulation).front()};
}

TablePlan describe_table(const ShardingPlan& plan, int t, OptimizerType optimizer) {
  const ShardedTable& table = plan.tables[t];
  double bytes = 0;
  for (const Shard& shard : plan.shards_of(t))
    bytes += hbm_bytes(plan, {shard.rank, {shard}}, optimizer);
  return {table.spec.name,
          table.sharding,
          table.ranks,
          table.spec.placement,
          table.load_factor.value_or(table.spec.placement == Placement::device ? 1 : 0),
          whole_bytes(bytes)};
}

bool fits_row_wise(std::vector<TableSpec> tables, int ranks, const PlanOptions& options) {
  for (TableSpec& table : tables) table.placement = Placement::device;
  const ShardingPlan plan = make_sharding_plan(tables, {ranks, Sharding::row_wise}, false);
  return most_hbm_bytes(plan, options.optimizer) <= static_cast<double>(options.budget);
}

}  // namespace

PlanResult plan(TraceReader& trace, const PlanOptions& options) {
  if (options.budget < 1)
    throw Error("--budget", "is not positive", "give each rank's bytes, as in 20GiB");
  std::optional<PendingFile> output;
  if (!options.output.empty()) output.emplace(options.output);
  const Budget budget{static_cast<double>(options.budget), options.optimizer};
  const ShardingPlan given =
      make_sharding_plan(trace.schema().tables, options.sharding, options.prefetch_pipeline);
  require_room_for_state(given, budget);

  const ShardingPlan apart =
      choose_placements(given,
                        measure_miss_curves(trace, given, options.threads,
                                            progress_between(options.progress, 0, 0.25)),
                        trace.batches(), budget);
  ShardingPlan merged = apart;
  merged.grouping = Grouping::as_torchrec;

  PlanResult result{.budget = options.budget, .batches = trace.batches()};
  const PlanTrial together = try_out(trace, merged, options, "merged", 1);
  const PlanTrial each_alone = try_out(trace, apart, options, "one_tbe_per_table", 2);
  result.trials = {together, each_alone};
  result.one_tbe_per_table = given.grouping == Grouping::one_per_table || !together.fits ||
                             each_alone.replay.link_bytes() < together.replay.link_bytes();
  const PlanTrial& chosen = result.one_tbe_per_table ? each_alone : together;
  const ShardingPlan& answer = result.one_tbe_per_table ? apart : merged;
  result.bytes = chosen.bytes;
  result.fused_params = torchrec_snippet(answer);
  for (int t = 0; t < std::ssize(answer.tables); ++t)
    result.tables.push_back(describe_table(answer, t, options.optimizer));

  if (const auto single = choose_single_load_factor(given, budget)) {
    PlanTrial& trial =
        result.trials.emplace_back(try_out(trace, *single, options, "single_load_factor", 3));
    trial.replay.load_factor = single->tables.front().load_factor;
    if (trial.replay.link_bytes() < chosen.replay.link_bytes()) {
      result.notes.emplace_back(
          "on this trace, caching all tables at the single load factor does better still");
    }
  } else {
    result.notes.emplace_back(
        "no single load factor fits, since even the smallest cache needs 4 bytes for each row");
  }
  if (chosen.replay.link_bytes() > 0 &&
      fits_row_wise(trace.schema().tables, given.ranks, options)) {
    result.notes.emplace_back("with --sharding rw, all tables fit in HBM");
  }
  warn_of_inferred_heights(given, /*only_cached=*/false, result.warnings);
  if (output) output->commit(to_plan_file(answer));
  return result;
}

}  // namespace embsim
