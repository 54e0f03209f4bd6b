#include "embsim/plan.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "core/base/digest.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "embsim/backends.h"
#include "embsim/error.h"
#include "experiments/pipeline/capacity.h"
#include "experiments/pipeline/schedule_simulator.h"
#include "experiments/plan/trials.h"
#include "experiments/shared_fields.h"
#include "experiments/torchrec_snippet.h"
#include "runtime/sharding/plan_file.h"
#include "runtime/sharding/torchrec_plan.h"
#include "runtime/tables/kv/tiers.h"
#include "sim/planner/memory_model.h"
#include "sim/planner/planner.h"
#include "sim/replay/simulation.h"

namespace embsim {
namespace {

using Grouping = ShardingPlan::Grouping;

constexpr std::string_view kSignature = "# Written by `embsim plan`: ";

std::int64_t whole_bytes(double bytes) {
  return static_cast<std::int64_t>(std::min(bytes, 0x1p62));
}

TablePlan describe_table(const ShardingPlan& plan, int t, OptimizerType optimizer,
                         const Survey& survey) {
  const ShardedTable& table = plan.tables[t];
  double bytes = 0;
  for (const Shard& shard : plan.shards_of(t))
    bytes += hbm_bytes(plan, {shard.rank, {shard}}, optimizer);
  const Shard first = plan.shards_of(t).front();
  TablePlan result{table.spec.name, table.sharding, table.ranks, first.dim, table.spec.placement};
  result.cache_load_factor =
      result.placement == Placement::device ? 1 : plan.load_factor_of({first.rank, {first}});
  result.bytes = whole_bytes(bytes);
  result.pooling_factors = survey.pooling_factors(t);
  result.rows = table.spec.rows;
  result.dim = table.spec.dim;
  result.row_sizes = table.row_sizes;
  if (std::ranges::count(table.column_sizes, first.dim) < std::ssize(table.column_sizes))
    result.column_sizes = table.column_sizes;
  result.compute_kernel = compute_kernel_of(table);
  result.max_l1_cache_size = table.max_l1_cache_size;
  if (store_of(table) != Store::resident) result.store = store_of(table);
  result.l2_cache_size = table.l2_cache_size;
  return result;
}

/// Counts the cache of each key-value TBE once, for its first table.
void count_shared_caches(const ShardingPlan& plan, std::vector<TablePlan>& tables) {
  const auto has_store = [&](std::size_t t) { return tables[t].store.has_value(); };
  std::vector<double> bytes(tables.size());
  for (const Tbe& tbe : plan.tbes()) {
    const int first = tbe.shards.front().table;
    if (!has_store(first)) continue;
    bytes[first] += hbm_bytes(plan, tbe, *plan.optimizer);
    for (const Shard& shard : tbe.shards) {
      if (shard.table != first) tables[shard.table].shares_with = tables[first].name;
    }
  }
  for (std::size_t t = 0; t < tables.size(); ++t) {
    if (has_store(t)) tables[t].bytes = whole_bytes(bytes[t]);
  }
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

/// The options under which every trial is simulated. Their sharding is the job's of today.
PipelineOptions simulation_of(const PlanOptions& options) {
  PipelineOptions simulation = options.simulation;
  simulation.schedules = {!options.schedule.empty()   ? options.schedule
                          : options.prefetch_pipeline ? "prefetch"
                                                      : "sparse-dist"};
  if (simulation.pipeline_postproc.size() > 1)
    throw Error("pipeline_postproc", "has both settings", "give the one to plan for");
  simulation.sharding = options.sharding;
  if (options.baseline.has_plan()) {
    simulation.sharding.file = options.baseline.file;
    simulation.sharding.contents = options.baseline.contents;
    simulation.sharding.sharding.reset();
  }
  simulation.load_factor.reset();
  simulation.cache_rows.reset();
  simulation.dram_rows.reset();
  simulation.l2_cache_size.reset();
  simulation.optimizer = options.optimizer;
  simulation.run = false;
  simulation.stream.threads = options.threads;
  return simulation;
}

/// Gives a table the store, unless that would make it a key-value table which TorchRec refuses.
void ask_for_store(Store store, ShardedTable& table, std::vector<std::string>& warnings) {
  const std::string_view objection = key_value_objection(table);
  if (objection.empty() || table.is_key_value()) {
    table.store = store;
  } else {
    warnings.push_back(fmt::format("table {} {}; it is planned without `store`",
                                   in_quotes(table.spec.name), objection));
  }
}

/// What the user has fixed of the plan. The ranks, hosts and types are those of `today`, and so are
/// the modules and stores unless others are asked for.
ShardingPlan given_plan(TraceReader& trace, const PlanOptions& options, const ShardingPlan& today,
                        std::vector<std::string>& warnings) {
  ShardingOptions sharding = options.sharding;
  sharding.ranks = today.ranks;
  sharding.ranks_per_host = today.ranks_per_host;
  std::vector<TableSpec> tables = trace.schema().tables;
  for (auto now = today.tables.begin(); TableSpec & table : tables)
    table.module = now++->spec.module;
  read_modules(sharding, tables);
  for (TableSpec& table : tables) table.module = options.simulation.module.value_or(table.module);
  ShardingPlan plan = make_sharding_plan(tables, sharding, today.prefetch_pipeline);
  for (auto now = today.tables.begin(); ShardedTable & table : plan.tables) {
    table.max_l1_cache_size.reset();
    table.l2_cache_size.reset();
    const bool keeps_store =
        table.spec.module == now->spec.module || table.spec.module == Module::kv;
    if (!table.store && keeps_store) table.store = now->store;
    give_default_store(table);
    if (options.simulation.store) ask_for_store(*options.simulation.store, table, warnings);
    table.spec.weighted = now->spec.weighted;
    ++now;
  }
  plan.comm = today.comm;
  plan.optimizer = optimizer_of(options.optimizer, today);
  return plan;
}

Budget budget_of(const PlanOptions& options, const Hardware& hardware, const ShardingPlan& given) {
  // A budget alone says nothing of the machines, which may be larger than the default ones.
  const bool has_machines = !options.budget || !options.simulation.hardware.empty();
  const Capacity capacity(options.simulation, has_machines ? hardware : Hardware(),
                          given.ranks_per_host);
  Budget budget{static_cast<double>(options.budget.value_or(0)), capacity.dram_bytes,
                *given.optimizer};
  budget.ssd_bytes = capacity.ssd_bytes;
  budget.keep_batches = static_cast<double>(options.simulation.keep_batches);
  budget.may_offload = capacity.ssd_bytes > 0 && options.simulation.store != Store::dram;
  if (budget.hbm_bytes > capacity.hbm_bytes)
    throw Error("budget",
                fmt::format("{} is more than the {} that a GPU has", in_bytes(budget.hbm_bytes),
                            in_bytes(capacity.hbm_bytes)),
                "leave it out, or give your GPU's `hbm`");
  if (options.budget) return budget;
  if (std::isinf(capacity.hbm_bytes))
    throw Error("hardware " + in_quotes(hardware.name), "does not say how much memory a GPU has",
                "give `hbm` or `budget`");
  budget.hbm_bytes = std::floor(
      embedding_room(capacity.hbm_bytes, static_cast<double>(options.simulation.dense_parameters)));
  budget.includes_buffers = true;
  if (budget.hbm_bytes <= 0)
    throw Error("dense_parameters",
                fmt::format("the dense model leaves none of a GPU's {} for tables",
                            in_bytes(capacity.hbm_bytes)),
                "give `budget`, which is the memory for the tables alone");
  return budget;
}

/// Counts what a plan's caches and host tables move over the host link.
CacheResult replay_of(TraceReader& trace, const Entrant& entrant, const LoadOptions& loads) {
  const ShardingPlan& plan = entrant.plan;
  const SimulationOptions options{.policy = {.backend = &find_backend("simd"),
                                             .prefetch_depth = plan.prefetch_pipeline ? 1 : 0},
                                  .optimizer = *plan.optimizer,
                                  .threads = loads.threads,
                                  .progress = loads.progress,
                                  .rework = loads.postproc};
  CacheChoice choice = planned_caches(plan);
  for (const ShardedTable& table : plan.tables) {
    if (entrant.name == "single_load_factor" && table.load_factor)
      choice.load_factor = table.load_factor;
  }
  return simulate(trace, plan, {choice}, options).front();
}

/// The stage with the most time on the critical path, other than the dense model's.
std::string bound_of(const StepTime& step) {
  const auto exposed_us = [](const StageTime& stage) {
    constexpr auto kDense =
        std::to_array<std::string_view>({"zero_grad", "forward", "backward", "optimizer"});
    return std::ranges::count(kDense, stage.stage) > 0 ? -1 : stage.exposed_us;
  };
  return std::ranges::max(step.stages, {}, exposed_us).stage;
}

void add_remarks(const ShardingPlan& given, const ShardingPlan& answer, PlanResult& result) {
  result.notes = result.simulation.notes;
  std::ranges::copy(result.simulation.warnings, std::back_inserter(result.warnings));
  const auto is_settled = [](const ShardedTable& table) {
    return table.load_factor ||
           (table.spec.placement != Placement::cached && table.sharding != Sharding::data_parallel);
  };
  if (std::ranges::any_of(given.tables, is_settled))
    result.warnings.insert(
        result.warnings.begin(),
        "placements and load factors that the tables already have are chosen anew");
  for (const Hazard& hazard : result.simulation.results.front().hazards) {
    if (!hazard.intended) result.warnings.push_back("the schedule has a hazard: " + hazard.text);
  }
  for (const ShardedTable& table : answer.tables) {
    if (const std::string_view objection = torchrec_objection(answer, table); !objection.empty())
      result.warnings.push_back(fmt::format("table {} {}", in_quotes(table.spec.name), objection));
  }
  const auto has = [&](auto is_such) {
    return std::ranges::any_of(answer.tables, is_such, &ShardedTable::sharding);
  };
  if (has([](Sharding type) { return type == Sharding::data_parallel; }))
    result.notes.emplace_back(
        "TorchRec trains data-parallel tables with the dense model's optimizer");
  if (std::ranges::any_of(answer.tables, uses_ssd, store_of))
    result.notes.emplace_back(
        "give TorchRec the SSD's folder as ssd_storage_directory in fused_params, or it uses a "
        "temporary one");
  if (std::ranges::any_of(answer.tables, [](const ShardedTable& table) {
        return table.sharding == Sharding::column_wise && table.ranks.size() == 1;
      }))
    result.notes.emplace_back(
        "a column-wise table on one rank is whole, and shares the other column-wise tables' "
        "kernels and collectives");
  const auto [first, second] = state_widths(*answer.optimizer, kMaxDim);
  if (has(splits_columns) && (first == 1 || second == 1))
    result.notes.emplace_back(
        "TorchRec keeps row-wise optimizer state for each slice of a column-wise table, which "
        "changes its updates a little");
}

void describe_answer(const ShardingPlan& answer, const Survey& survey, const KeptRows& kept,
                     PlanResult& result) {
  const OptimizerType optimizer = *answer.optimizer;
  result.bytes = result.trials[result.chosen].bytes;
  const MemoryUse use = memory_of(answer, optimizer, kept);
  result.dram_bytes = whole_bytes(std::ranges::max(use.dram_bytes));
  result.ssd_bytes = whole_bytes(std::ranges::max(use.ssd_bytes));
  result.step_us = result.trials[result.chosen].step_us;
  result.bound = bound_of(result.simulation.results.front());
  result.ranks = answer.ranks;
  result.ranks_per_host = answer.ranks_per_host;
  result.comm_dtype = {answer.comm.forward, answer.comm.backward};
  result.optimizer = optimizer;
  result.one_tbe_per_table = answer.grouping == Grouping::one_per_table;
  result.prefetch_pipeline = answer.prefetch_pipeline;
  for (int t = 0; t < std::ssize(answer.tables); ++t)
    result.tables.push_back(describe_table(answer, t, optimizer, survey));
  count_shared_caches(answer, result.tables);
  result.fused_params = torchrec_snippet(answer, result.tables);
}

}  // namespace

PlanResult plan(TraceReader& trace, const PlanOptions& options) {
  require_bounds(options);
  std::optional<PendingFile> output;
  if (!options.output.empty())
    output.emplace(options.output, OutputKind{"a plan as embsim wrote it", is_unedited_plan},
                   options.overwrite);
  PipelineOptions simulation = simulation_of(options);
  const Schedule schedule = checked_schedules(trace, simulation).front();
  PipelineResult setting;
  ScheduleSimulator simulator(trace, simulation, setting);
  const ScheduleSimulator::Setup setup = simulator.set_up(schedule);
  const bool prefetches = options.prefetch_pipeline || setup.schedule.locks_lines();
  const ShardingPlan today = simulator.plan_with(prefetches, WhatIf());
  PlanResult result{.batches = trace.batches()};
  const ShardingPlan given = given_plan(trace, options, today, result.warnings);
  Budget budget = budget_of(options, simulator.hardware(), given);
  result.budget = whole_bytes(budget.hbm_bytes);
  const std::vector<TableSpec>& traced = trace.schema().tables;

  simulation.progress = progress_between(options.progress, 0, 0.2);
  const Survey survey(trace, given, simulator.load_options(given));
  const auto grows = [](const ShardedTable& table) { return table.spec.module == Module::kv; };
  if (std::ranges::any_of(given.tables, grows) || std::ranges::any_of(today.tables, grows))
    budget.kept_rows = survey.rows_in(budget.keep_batches);
  const Progress searching = progress_between(options.progress, 0.2, 0.3);
  std::vector<Entrant> entrants =
      entrants_of(search_plans(given, survey, simulator.hardware(), budget, setup.schedule,
                               setup.model, searching),
                  survey, budget);
  if (options.baseline.has_plan()) entrants.push_back(baseline_of(today, given, budget));
  const auto first_fit = std::ranges::find_if(entrants, &Entrant::may_win);
  require_ssd_fit((first_fit == entrants.end() ? entrants.front() : *first_fit).plan,
                  budget.optimizer,
                  Capacity(simulation, simulator.hardware(), given.ranks_per_host));
  if (first_fit == entrants.end())
    throw Error("budget", fmt::format("{} is too little", in_bytes(budget.hbm_bytes)),
                "raise it; the cache of a virtual table takes at least 1 MiB");

  // Each trial is simulated from the text of its plan file, which is what the user gets.
  const PipelineResult untried = setting;
  std::optional<CacheResult> without_link;  // All plans that lie wholly in HBM replay alike.
  const auto replay = [&](const Entrant& entrant) {
    const bool is_alike = lies_in_hbm(entrant.plan);
    if (is_alike && without_link) return *without_link;
    CacheResult counts = replay_of(trace, entrant, simulator.load_options(entrant.plan));
    if (is_alike) without_link = counts;
    return counts;
  };
  double least_us = std::numeric_limits<double>::infinity();
  for (const Entrant& entrant : entrants) {
    const auto done = [&](double part) {
      return 0.3 + 0.7 * (static_cast<double>(result.trials.size()) + part) /
                       static_cast<double>(entrants.size());
    };
    simulation.progress = progress_between(options.progress, done(0), done(0.5));
    setting = untried;
    simulator.use({.contents = to_plan_file(entrant.plan, traced)});
    const double step_us = setting.results.emplace_back(simulator.judge(schedule)).step_us;
    if (entrant.may_win() && step_us < least_us) {
      least_us = step_us;
      result.chosen = static_cast<int>(result.trials.size());
      result.simulation = setting;
    }
    simulation.progress = progress_between(options.progress, done(0.5), done(1));
    result.trials.push_back(
        {entrant.name,
         whole_bytes(std::ranges::max(memory_of(entrant.plan, budget.optimizer).hbm_bytes)),
         entrant.fits, replay(entrant), step_us, summary_of(entrant.plan)});
  }

  const ShardingPlan& answer = entrants[result.chosen].plan;
  describe_answer(answer, survey, budget.kept_rows, result);
  for (std::size_t t = 0; t < traced.size(); ++t) {
    const Module module = answer.tables[t].spec.module;
    if (module != traced[t].module) result.tables[t].module = module;
  }
  add_remarks(given, answer, result);
  warn_of_growth(answer, budget.kept_rows, simulation, simulator.hardware(), result.warnings);
  if (result.simulation.calibration && !options.baseline.has_plan() && given.ranks > 1)
    result.warnings.emplace_back(
        "the profile is fitted as if its job had the default plan; give that job's own `plan`");
  if (output) output->commit(with_signature(to_plan_file(answer, traced)));
  return result;
}

Fields fields_of(PlanOptions& options) {
  const Fields own{
      Field("budget", options.budget,
            "each rank's HBM for tables, caches and state, as in 20GiB; by default what the "
            "hardware has beside the rest of the model")
          .in_bytes(),
      Field("schedule", options.schedule,
            "the train pipeline to plan for, by name or as a TOML file; by default sparse-dist")
          .may_be_path()
          .called("NAME"),
      optimizer_field(options.optimizer),
      {"prefetch_pipeline", options.prefetch_pipeline,
       "plan for caches that prefetch a batch ahead, by default under the schedule prefetch"},
      Field("output", options.output, "write the plan there as TOML, for `plan`").output()};
  Fields sharding =
      without(fields_of(options.sharding), {"plan"}) + only(fields_of(options.baseline), {"plan"});
  for (Field& field : sharding) {
    if (field.name == "sharding")
      field.help =
          "split every table so (tw, rw, cw, dp, twrw, twcw or grid), or keep the splits and ranks "
          "that this plan file names; by default the search chooses";
    if (field.name == "plan")
      field.help =
          "the plan that the job runs today, from TorchRec or a plan file, to compare with";
  }
  std::vector<std::string_view> not_used = names_of(own + sharding);
  not_used.insert(not_used.end(),
                  {"load_factor", "run", "backend", "cache_rows", "dram_rows", "l2_cache_size"});
  Fields simulation = without(fields_of(options.simulation), not_used);
  std::ranges::find(simulation, "store", &Field::name)->help =
      "put every table that can have it behind a cache, with this store; by default the search "
      "chooses";
  return own + simulation + sharding;
}

Fields fields_of(const PlanResult& result) {
  const auto of_table = [](const TablePlan& table, std::size_t /*number*/) -> Fields {
    return {
        {"name", table.name, "the table's name"},
        {"module", table.module, "its kind, if that is not the trace's"},
        {"sharding", table.sharding, "how it is split"},
        {"ranks", table.ranks, "the rank of each shard"},
        {"rows", table.rows, "its height"},
        {"dim", table.dim, "its width"},
        {"row_sizes", table.row_sizes, "the height of each block of rows, unless they are even"},
        {"column_sizes", table.column_sizes, "the width of each slice, unless they are even"},
        {"shard_dim", table.shard_dim, "the width of its first shard"},
        {"placement", table.placement, "whether it is in HBM, on the host, or behind a cache"},
        {"cache_load_factor", table.cache_load_factor, "the share of its rows in HBM"},
        {"bytes", table.bytes,
         "its HBM on all its ranks; a shared key-value cache counts for its first table"},
        {"shares_with", table.shares_with,
         "for a key-value table, the earlier table whose TBE it shares"},
        {"pooling_factors", table.pooling_factors,
         "the ids that each of its features has in a sample"},
        {"compute_kernel", table.compute_kernel, "TorchRec's name for its placement"},
        {"max_l1_cache_size", table.max_l1_cache_size,
         "for a key-value table, the most MiB of its TBE's cache"},
        {"store", table.store, "for a key-value table, what lies below that cache"},
        {"l2_cache_size", table.l2_cache_size,
         "for dram_ssd, the GiB of its TBE's DRAM on each rank"}};
  };
  const auto of_trial = [](const PlanTrial& trial, std::size_t /*number*/) -> Fields {
    return {{"name", trial.name,
             "merged, one_tbe_per_table, single_load_factor, runner_up or baseline"},
            {"summary", trial.summary, "how many tables have each sharding and placement"},
            {"step_us", trial.step_us, "its simulated step"},
            {"bytes", trial.bytes, "its HBM on the rank that needs most"},
            {"fits", trial.fits, "whether that is within the budget"},
            {"replay", Value::of(trial.replay), "its counts, with the keys of a result of replay"}};
  };
  const ScheduleResult step =
      result.simulation.results.empty() ? ScheduleResult() : result.simulation.results.front();
  const StepRange range = step.range.value_or(StepRange());
  return {
      {"step_us", result.step_us, "the simulated time of a step"},
      {"step_low_us", range.low_us, "the lower end of a real step's likely range"},
      {"step_high_us", range.high_us, "the upper end of that range"},
      {"bound", result.bound, "the stage that holds the step up most, the dense model aside"},
      {"ranks", result.ranks, "the ranks that share the tables"},
      {"ranks_per_host", result.ranks_per_host, "the ranks of each host"},
      {"comm_dtype", result.comm_dtype, "the types in which embeddings and their gradients travel"},
      {"optimizer", result.optimizer, "the optimizer whose state is counted"},
      {"budget", result.budget, "each rank's bytes of HBM"},
      {"bytes", result.bytes, "the HBM of the rank that needs most"},
      {"dram_bytes", result.dram_bytes, "the memory of the host that needs most"},
      {"ssd_bytes", result.ssd_bytes, "the same of its SSDs"},
      {"tiers", step.tiers, "what the key-value tables ask of each tier, as in pipeline"},
      {"bounding_tier", step.bounding_tier(),
       "the tier that adds most to the step, if one adds 5%"},
      {"batches", result.batches, "the trace's batches"},
      {"one_tbe_per_table", result.one_tbe_per_table, "whether each table has a cache of its own"},
      {"prefetch_pipeline", result.prefetch_pipeline, "whether the caches prefetch a batch ahead"},
      {"chosen", result.chosen, "the number of the trial that won"},
      Field::each("tables", result.tables, of_table, "each table's place in that trial"),
      Field::each("trials", result.trials, of_trial, "the plans that were simulated in full"),
      {"simulation", Value::of(result.simulation), "the result of pipeline for the plan"},
      {"fused_params", result.fused_params, "Python that gives the plan to TorchRec"},
      notes_field(result.notes),
      warnings_field(result.warnings)};
}

}  // namespace embsim
