#include "embsim/plan.h"

#include <algorithm>
#include <array>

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

enum Trial : std::uint8_t { kMerged, kApart, kSingle };
constexpr std::array kTrialNames{"merged", "one_tbe_per_table", "single_load_factor"};

std::int64_t whole_bytes(double bytes) {
  return static_cast<std::int64_t>(std::min(bytes, 0x1p62));
}

TablePlan describe_table(const ShardingPlan& plan, int t, OptimizerType optimizer) {
  const ShardedTable& table = plan.tables[t];
  double bytes = 0;
  for (const Shard& shard : plan.shards_of(t))
    bytes += hbm_bytes(plan, {shard.rank, {shard}}, optimizer);
  return {table.spec.name,
          table.sharding,
          table.ranks,
          plan.shards_of(t).front().dim,
          table.spec.placement,
          table.load_factor.value_or(table.spec.placement == Placement::device ? 1 : 0),
          whole_bytes(bytes)};
}

class Planner {
 public:
  Planner(TraceReader& trace, const PlanOptions& options)
      : trace_(trace),
        options_(options),
        given_(sharded({})),
        budget_{static_cast<double>(options.budget), optimizer_of(options.optimizer, given_)} {
    if (const double least = least_hbm_bytes(given_, budget_.optimizer); least > budget_.bytes) {
      throw Error(
          "--budget",
          fmt::format("{} is too little: the optimizer's row-wise state alone needs {} on one rank",
                      in_bytes(budget_.bytes), in_bytes(least)),
          "raise it, or spread the tables with --ranks and --sharding rw");
    }
  }

  /// Fills `result`, and returns the plan that it describes.
  ShardingPlan run(PlanResult& result) {
    const ShardingPlan apart = place_by_curves();
    std::vector<ShardingPlan> plans{apart, apart};
    plans[0].grouping = Grouping::as_torchrec;
    if (const auto single = choose_single_load_factor(given_, budget_)) plans.push_back(*single);
    for (const ShardingPlan& plan : plans)
      result.trials.push_back(try_out(plan, result.trials.size()));
    result.chosen = choose_trial(result.trials);

    ShardingPlan answer = plans[result.chosen];
    answer.optimizer = budget_.optimizer;
    result.bytes = result.trials[result.chosen].bytes;
    result.one_tbe_per_table = answer.grouping == Grouping::one_per_table;
    result.prefetch_pipeline = answer.prefetch_pipeline;
    result.fused_params = torchrec_snippet(answer);
    for (int t = 0; t < std::ssize(answer.tables); ++t)
      result.tables.push_back(describe_table(answer, t, budget_.optimizer));
    remark(result);
    return answer;
  }

 private:
  ShardingPlan sharded(std::vector<double> weights) const {
    return make_sharding_plan(trace_.schema().tables, options_.sharding, options_.prefetch_pipeline,
                              std::move(weights));
  }

  /// Ranks are evened out by the tables' bytes; or if that promises more, by the bytes of the rows
  /// that are used, or of those that batches read.
  ShardingPlan place_by_curves() const {
    const MissCurves curves = measure_miss_curves(trace_, given_, options_.threads,
                                                  progress_between(options_.progress, 0, 0.25));
    Placed best = choose_placements(given_, curves, trace_.batches(), budget_);
    for (const bool each_batch : {false, true}) {
      if (given_.ranks == 1 || best.expected_bytes == 0) break;
      std::vector<double> weights;
      for (const ShardedTable& table : given_.tables) {
        double rows = 1;
        for (const MissCurve& curve : curves[weights.size()])
          rows += static_cast<double>(each_batch ? curve.lookups().distinct : curve.distinct_ids());
        weights.push_back(rows * table.spec.dim * size_of(table.spec.dtype));
      }
      const ShardingPlan other = sharded(weights);
      if (least_hbm_bytes(other, budget_.optimizer) > budget_.bytes) continue;
      const Placed placed = choose_placements(other, curves, trace_.batches(), budget_);
      if (placed.expected_bytes < best.expected_bytes) best = placed;
    }
    return best.plan;
  }

  PlanTrial try_out(const ShardingPlan& plan, std::size_t number) const {
    const std::int64_t bytes = whole_bytes(most_hbm_bytes(plan, budget_.optimizer));
    const double start = static_cast<double>(number + 1) / 4;
    const SimulationOptions simulation{
        .policy = {.backend = &find_backend("simd"),
                   .prefetch_depth = plan.prefetch_pipeline ? 1 : 0},
        .optimizer = budget_.optimizer,
        .threads = options_.threads,
        .progress = progress_between(options_.progress, start, start + 0.25)};
    const CacheChoice choice{"fbgemm-lru",
                             number == kSingle ? plan.tables.front().load_factor : std::nullopt};
    return {kTrialNames[number], bytes, bytes <= options_.budget,
            simulate(trace_, plan, {choice}, simulation).front()};
  }

  /// A difference of a percent or two between one factor and several is the luck of the sets.
  int choose_trial(const std::vector<PlanTrial>& trials) const {
    if (given_.grouping == Grouping::one_per_table) return kApart;
    const auto moved = [&](int trial) {
      return static_cast<double>(trials[trial].replay.link_bytes());
    };
    const int better = trials[kMerged].fits && moved(kMerged) <= moved(kApart) ? kMerged : kApart;
    return trials.size() > kSingle && moved(kSingle) < 0.98 * moved(better) ? kSingle : better;
  }

  void remark(PlanResult& result) const {
    if (result.trials.size() <= kSingle) {
      result.notes.emplace_back(
          "no single load factor fits, since even the smallest cache needs 4 bytes for each row");
    }
    std::vector<TableSpec> on_device = trace_.schema().tables;
    for (TableSpec& table : on_device) table.placement = Placement::device;
    const ShardingPlan row_wise =
        make_sharding_plan(on_device, {given_.ranks, Sharding::row_wise}, false);
    if (result.trials[result.chosen].replay.link_bytes() > 0 &&
        most_hbm_bytes(row_wise, budget_.optimizer) <= budget_.bytes) {
      result.notes.emplace_back("with --sharding rw, all tables fit in HBM");
    }
    if (given_.ranks > 1) {
      result.notes.emplace_back(
          "the budget holds for these ranks, which per_param_sharding keeps; TorchRec's planner "
          "may choose others");
    }
    const auto is_settled = [](const ShardedTable& table) {
      return table.load_factor || table.spec.placement != Placement::cached;
    };
    if (std::ranges::any_of(given_.tables, is_settled)) {
      result.warnings.emplace_back(
          "placements and load factors that the tables already have are chosen anew");
    }
    warn_of_inferred_heights(given_, /*only_cached=*/false, result.warnings);
  }

  TraceReader& trace_;
  const PlanOptions& options_;
  ShardingPlan given_;
  Budget budget_;
};

}  // namespace

PlanResult plan(TraceReader& trace, const PlanOptions& options) {
  if (options.budget < 1)
    throw Error("--budget", "is not positive", "give each rank's bytes, as in 20GiB");
  std::optional<PendingFile> output;
  if (!options.output.empty()) output.emplace(options.output);
  PlanResult result{.budget = options.budget, .batches = trace.batches()};
  const ShardingPlan answer = Planner(trace, options).run(result);
  if (output) output->commit(to_plan_file(answer));
  return result;
}

}  // namespace embsim
