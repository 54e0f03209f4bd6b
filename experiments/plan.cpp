#include "embsim/plan.h"

#include <algorithm>
#include <array>

#include "core/base/digest.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "core/portable/element_math.h"
#include "embsim/backends.h"
#include "embsim/error.h"
#include "experiments/shared_fields.h"
#include "experiments/torchrec_snippet.h"
#include "runtime/sharding/plan_file.h"
#include "sim/planner/memory_model.h"
#include "sim/planner/planner.h"
#include "sim/replay/simulation.h"

namespace embsim {
namespace {

using Grouping = ShardingPlan::Grouping;

constexpr std::string_view kSignature = "# Written by `embsim plan`: ";

enum Trial : std::uint8_t { kMerged, kApart, kSingle };
constexpr std::array kTrialNames{"merged", "one_tbe_per_table", "single_load_factor"};
/// The names of TorchRec's `EmbeddingComputeKernel`, by `Placement`.
constexpr std::array kComputeKernels{"fused", "fused_uvm", "fused_uvm_caching"};

std::int64_t whole_bytes(double bytes) {
  return static_cast<std::int64_t>(std::min(bytes, 0x1p62));
}

TablePlan describe_table(const ShardingPlan& plan, int t, OptimizerType optimizer,
                         const MissCurves& curves) {
  const ShardedTable& table = plan.tables[t];
  double bytes = 0;
  for (const Shard& shard : plan.shards_of(t))
    bytes += hbm_bytes(plan, {shard.rank, {shard}}, optimizer);
  const Shard first = plan.shards_of(t).front();
  TablePlan result{table.spec.name, table.sharding, table.ranks, first.dim, table.spec.placement};
  result.cache_load_factor =
      table.load_factor.value_or(result.placement == Placement::device ? 1 : 0);
  result.bytes = whole_bytes(bytes);
  result.pooling_factors = curves.pooling_factors[t];
  result.compute_kernel = kComputeKernels[static_cast<int>(result.placement)];
  if (!table.spec.is_virtual()) return result;
  result.compute_kernel = "dram_virtual_table";
  const std::int64_t cache_rows = plan.cache_rows_of({first.rank, {first}}, first.rows);
  result.max_l1_cache_size =
      ceil_div<std::int64_t>(cache_rows * stored_bytes(table.spec, first.dim), 1 << 20);
  return result;
}

/// Users edit plans, so the comment that marks one as embsim's has a digest of the rest.
std::string with_signature(const std::string& plan) {
  ShortDigest digest;
  digest.add(plan);
  return fmt::format("{}{}\n{}", kSignature, digest.text(), plan);
}

bool is_unedited_plan(const std::filesystem::path& path) {
  if (read_start(path, kSignature.size()) != kSignature) return false;
  const std::string text = read_file(path);
  return text == with_signature(text.substr(text.find('\n') + 1));
}

ShardingPlan sharded(TraceReader& trace, const PlanOptions& options, std::vector<double> weights) {
  ShardingPlan plan = make_sharding_plan(trace.schema().tables, options.sharding,
                                         options.prefetch_pipeline, std::move(weights));
  plan.parts_uncached = true;  // The answer is for TorchRec, even on one rank.
  return plan;
}

/// Ranks are evened out by the tables' bytes; or if that promises more, by the bytes of the rows
/// that are used, or of those that batches read.
ShardingPlan place_by_curves(TraceReader& trace, const PlanOptions& options,
                             const ShardingPlan& given, const MissCurves& curves,
                             const Budget& budget) {
  Placed best = choose_placements(given, curves, trace.batches(), budget);
  for (const bool each_batch : {false, true}) {
    if (given.ranks == 1 || best.expected_bytes == 0) break;
    std::vector<double> weights;
    for (const ShardedTable& table : given.tables) {
      double rows = 1;
      for (const MissCurve& curve : curves.by_table[weights.size()])
        rows += static_cast<double>(each_batch ? curve.lookups().distinct : curve.distinct_ids());
      weights.push_back(rows * stored_bytes(table.spec, table.spec.dim));
    }
    const ShardingPlan other = sharded(trace, options, weights);
    if (least_hbm_bytes(other, budget.optimizer) > budget.bytes) continue;
    const Placed placed = choose_placements(other, curves, trace.batches(), budget);
    if (placed.expected_bytes < best.expected_bytes) best = placed;
  }
  return best.plan;
}

PlanTrial try_out(TraceReader& trace, const PlanOptions& options, const ShardingPlan& plan,
                  OptimizerType optimizer, std::size_t number) {
  const std::int64_t bytes = whole_bytes(most_hbm_bytes(plan, optimizer));
  const double start = static_cast<double>(number + 1) / 4;
  const SimulationOptions simulation{
      .policy = {.backend = &find_backend("simd"),
                 .prefetch_depth = plan.prefetch_pipeline ? 1 : 0},
      .optimizer = optimizer,
      .threads = options.threads,
      .progress = progress_between(options.progress, start, start + 0.25)};
  const CacheChoice choice{"fbgemm-lru",
                           number == kSingle ? plan.tables.front().load_factor : std::nullopt};
  return {kTrialNames[number], bytes, bytes <= options.budget,
          simulate(trace, plan, {choice}, simulation).front()};
}

/// A difference of a percent or two between one factor and several is the luck of the sets.
Trial best_trial(const std::vector<PlanTrial>& trials) {
  const auto moved = [&](int t) { return static_cast<double>(trials[t].replay.link_bytes()); };
  const Trial better = trials[kMerged].fits && moved(kMerged) <= moved(kApart) ? kMerged : kApart;
  return trials.size() > kSingle && moved(kSingle) < 0.98 * moved(better) ? kSingle : better;
}

void add_remarks(std::vector<TableSpec> tables, const ShardingPlan& given, const Budget& budget,
                 PlanResult& result) {
  const CacheResult& replay = result.trials[result.chosen].replay;
  const bool any_virtual =
      std::ranges::any_of(given.tables, &TableSpec::is_virtual, &ShardedTable::spec);
  if (!replay.filled && replay.batches_to_fill)
    result.notes.push_back(
        fmt::format("the plan's caches did not fill, so its hits and bytes are those of a cold "
                    "start; filling takes about {} or more",
                    pluralize(*replay.batches_to_fill, "batch", "batches")));
  if (result.trials.size() <= kSingle && !any_virtual)
    result.notes.emplace_back(
        "no single load factor fits, since even the smallest cache needs 4 bytes for each row");
  for (TableSpec& table : tables) table.placement = Placement::device;
  const ShardingPlan row_wise =
      make_sharding_plan(tables, {given.ranks, Sharding::row_wise}, false);
  if (!any_virtual && replay.link_bytes() > 0 &&
      most_hbm_bytes(row_wise, budget.optimizer) <= budget.bytes)
    result.notes.emplace_back("with `sharding=rw`, all tables fit in HBM");
  if (given.ranks > 1)
    result.notes.emplace_back(
        "the budget holds for these ranks, which per_param_sharding keeps; TorchRec's planner "
        "may choose others");
  const auto is_settled = [](const ShardedTable& table) {
    return table.load_factor || table.spec.placement != Placement::cached;
  };
  if (std::ranges::any_of(given.tables, is_settled))
    result.warnings.emplace_back(
        "placements and load factors that the tables already have are chosen anew");
  warn_of_inferred_heights(given, /*only_cached=*/false, result.warnings);
}

}  // namespace

PlanResult plan(TraceReader& trace, const PlanOptions& options) {
  require_bounds(options);
  std::optional<PendingFile> output;
  if (!options.output.empty())
    output.emplace(options.output, OutputKind{"a plan as embsim wrote it", is_unedited_plan},
                   options.overwrite);
  const ShardingPlan given = sharded(trace, options, {});
  const Budget budget{static_cast<double>(options.budget), optimizer_of(options.optimizer, given)};
  if (const double least = least_hbm_bytes(given, budget.optimizer); least > budget.bytes)
    throw Error(
        "budget",
        fmt::format("{} is too little: the optimizer's row-wise state alone needs {} on one rank",
                    in_bytes(budget.bytes), in_bytes(least)),
        "raise it, or spread the tables with `ranks` and `sharding=rw`");

  const MissCurves curves = measure_miss_curves(trace, given, options.threads,
                                                progress_between(options.progress, 0, 0.25));
  std::vector<ShardingPlan> plans(2, place_by_curves(trace, options, given, curves, budget));
  plans[kMerged].grouping = Grouping::as_torchrec;
  if (const auto single = choose_single_load_factor(given, budget)) plans.push_back(*single);
  PlanResult result{.budget = options.budget, .batches = trace.batches()};
  for (const ShardingPlan& own : plans)
    result.trials.push_back(try_out(trace, options, own, budget.optimizer, result.trials.size()));
  result.chosen = given.grouping == Grouping::one_per_table ? kApart : best_trial(result.trials);

  ShardingPlan& answer = plans[result.chosen];
  answer.optimizer = budget.optimizer;
  result.bytes = result.trials[result.chosen].bytes;
  result.one_tbe_per_table = answer.grouping == Grouping::one_per_table;
  result.prefetch_pipeline = answer.prefetch_pipeline;
  for (int t = 0; t < std::ssize(answer.tables); ++t)
    result.tables.push_back(describe_table(answer, t, budget.optimizer, curves));
  result.fused_params = torchrec_snippet(answer, result.tables);
  add_remarks(trace.schema().tables, given, budget, result);
  if (output) output->commit(with_signature(to_plan_file(answer)));
  return result;
}

Fields fields_of(PlanOptions& options) {
  return Fields{Field("budget", options.budget,
                      "each rank's HBM for tables, caches and state, as in 20GiB")
                    .in_bytes()
                    .required(),
                optimizer_field(options.optimizer),
                {"prefetch_pipeline", options.prefetch_pipeline,
                 "plan for caches that prefetch a batch ahead"},
                Field("output", options.output, "write the plan there as TOML, for `sharding`")
                    .output()} +
         without(fields_of(options.sharding), {"plan"});
}

Fields fields_of(const PlanResult& result) {
  const auto of_table = [](const TablePlan& table, std::size_t /*number*/) -> Fields {
    return {{"name", table.name, "the table's name"},
            {"sharding", table.sharding, "how it is split"},
            {"ranks", table.ranks, "the rank of each shard"},
            {"shard_dim", table.shard_dim, "the width of its first shard"},
            {"placement", table.placement, "whether it is in HBM, on the host, or behind a cache"},
            {"cache_load_factor", table.cache_load_factor, "the share of its rows in HBM"},
            {"bytes", table.bytes, "its HBM on all its ranks"},
            {"pooling_factors", table.pooling_factors,
             "the ids that each of its features has in a sample"},
            {"compute_kernel", table.compute_kernel, "TorchRec's name for its placement"},
            {"max_l1_cache_size", table.max_l1_cache_size,
             "for a virtual table, the most MiB of a shard's cache"}};
  };
  const auto of_trial = [](const PlanTrial& trial, std::size_t /*number*/) -> Fields {
    return {{"name", trial.name, "merged, one_tbe_per_table or single_load_factor"},
            {"bytes", trial.bytes, "its HBM on the rank that needs most"},
            {"fits", trial.fits, "whether that is within the budget"},
            {"replay", Value::of(trial.replay), "its counts, with the keys of a result of replay"}};
  };
  return {
      {"budget", result.budget, "each rank's bytes of HBM"},
      {"bytes", result.bytes, "the HBM of the rank that needs most"},
      {"batches", result.batches, "the trace's batches"},
      {"one_tbe_per_table", result.one_tbe_per_table, "whether each table has a cache of its own"},
      {"prefetch_pipeline", result.prefetch_pipeline, "whether the caches prefetch a batch ahead"},
      {"chosen", result.chosen, "the number of the trial that won"},
      Field::each("tables", result.tables, of_table, "each table's place in that trial"),
      Field::each("trials", result.trials, of_trial,
                  "the ways to use the budget that were replayed"),
      {"fused_params", result.fused_params, "Python that gives the plan to TorchRec"},
      notes_field(result.notes),
      warnings_field(result.warnings)};
}

}  // namespace embsim
