#include "embsim/plan.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/base/digest.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "embsim/backends.h"
#include "embsim/error.h"
#include "experiments/pipeline/capacity.h"
#include "experiments/pipeline/schedule_simulator.h"
#include "experiments/plan/answer.h"
#include "experiments/plan/trials.h"
#include "experiments/shared_fields.h"
#include "runtime/sharding/plan_file.h"
#include "runtime/sharding/torchrec_plan.h"
#include "runtime/tables/kv/tiers.h"
#include "sim/planner/memory_model.h"
#include "sim/planner/planner.h"
#include "sim/replay/simulation.h"

namespace embsim {
namespace {

constexpr std::string_view kSignature = "# Written by `embsim plan`: ";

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

}  // namespace embsim
