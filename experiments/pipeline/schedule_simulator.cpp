#include "experiments/pipeline/schedule_simulator.h"

#include <algorithm>
#include <cmath>

#include "core/base/text.h"
#include "core/portable/element_math.h"
#include "embsim/backends.h"
#include "experiments/pipeline/calibration.h"
#include "experiments/pipeline/measure.h"
#include "experiments/pipeline/postproc_chain.h"
#include "experiments/pipeline/tier_use.h"
#include "experiments/shared_fields.h"
#include "runtime/pipeline/hazards.h"

namespace embsim {
namespace {

using DenseSource = PipelineResult::DenseSource;

bool has_kv_table(const ShardingPlan& plan) {
  return std::ranges::any_of(
      plan.tables, [](const ShardedTable& table) { return table.spec.module == Module::kv; });
}

std::string network_note(const Hardware& hardware, int ranks_per_host) {
  return fmt::format("a host has {}, and each GPU has {:.3g} GB/s to other hosts{}",
                     pluralize(ranks_per_host, "rank"), hardware.network_gb_s,
                     hardware.is_network_assumed
                         ? ", which is an assumption: pass `network_gb_s`, or `nccl` with times "
                           "over several hosts"
                         : "");
}

}  // namespace

ScheduleSimulator::ScheduleSimulator(TraceReader& trace, const PipelineOptions& options,
                                     PipelineResult& result, const WhatIf& what_if)
    : trace_(trace),
      options_(options),
      result_(result),
      profiled_(read_profiled_job(options)),
      leaves_out_caches_(ran_without_caches(options, profiled_.get())),
      what_if_(what_if),
      sharding_(sharding_of(options, profiled_.get())),
      full_(trace),
      host_(find_backend("simd").make_stream({options.stream.threads})),
      hardware_(hardware_of(options)),
      plan_(plan_with(/*prefetch=*/false, what_if_)),
      chain_(postproc_chain(options.postprocs, trace.schema(), plan_.ranks, *host_,
                            options.stream.seed)),
      model_{.dense_parameters = static_cast<double>(options.dense_parameters),
             .stage_us = options.stage_us} {
  result.hardware = options.run ? options.backend : hardware_.name;
  result.ranks = plan_.ranks;
  result.ranks_per_host = plan_.ranks_per_host;
  for (const ShardedTable& table : plan_.tables) result.tables.push_back(table.spec);
  for (const Tbe& tbe : plan_.tbes()) {
    const double factor = plan_.load_factor_of(tbe, options.load_factor);
    for (const Shard& shard : tbe.shards)
      result.cache_rows += plan_.is_cached(shard) ? factor * static_cast<double>(shard.rows) : 0;
  }
  result.optimizer = optimizer_of(options.optimizer, plan_);
  result.plan_names_optimizer = plan_.optimizer.has_value();
  result.steps = options.steps;
  result.dense_parameters = options.dense_parameters;
  result.batches =
      std::min<std::int64_t>(options.steps, ceil_div<std::int64_t>(std::ssize(full_.numbers), 2));
  warn_of_inferred_heights(plan_, /*only_cached=*/true, result.warnings);
  const auto is_dense = [](const TableSpec& table) { return table.module == Module::dense; };
  if (options.run && !std::ranges::all_of(plan_.tables, is_dense, &ShardedTable::spec))
    result.warnings.emplace_back(
        "`run` trains key-value and managed-collision tables as dense ones");
  set_dense_time();
}

void ScheduleSimulator::use(const ShardingOptions& sharding) {
  sharding_ = sharding;
  what_if_ = {};
  leaves_out_caches_ = false;
  has_profiled_plan_ = false;
  plan_ = plan_with(/*prefetch=*/false, what_if_);
  loads_ = {};
}

ScheduleSimulator::Setup ScheduleSimulator::set_up(const Schedule& given) {
  ModelShape model = model_;
  const PostprocGraph graph(chain_, given.pipeline_postproc);
  model.early_postprocs = graph.count(/*late=*/false);
  model.late_postprocs = graph.count(/*late=*/true);
  if (chain_.empty() && model.stage_us.contains("postproc"))
    (given.pipeline_postproc ? model.early_postprocs : model.late_postprocs) = 1;
  const bool is_fitted = profiled_ && !options_.run;
  const bool late_lookups = model.late_postprocs > 0 &&
                            (!is_fitted || profiled_->postproc_feeds_lookups || !chain_.empty());
  if (given.pipeline_postproc) {
    for (const std::string& text : graph.notes()) note(text);
  } else if (late_lookups && options_.pipeline_postproc.empty()) {
    note(
        fmt::format("under {}, postprocs run in forward and so do the lookups' inputs, unless "
                    "you pass `pipeline_postproc=on`",
                    given.name));
  }
  Schedule schedule = for_lookups(given, !late_lookups, late_lookups);
  schedule.accumulate_over(options_.accumulate);
  if (schedule.evaluates() && options_.accumulate)
    note(fmt::format("`accumulate` has no effect on {}, which only evaluates", given.name));
  if (is_fitted) add_profiled_stages(schedule, model.late_postprocs > 0 && !late_lookups);
  model.prefetches = schedule.has(Role::prefetch);
  note_absent_stages(given);
  return {schedule, model};
}

ScheduleResult ScheduleSimulator::judge(const Schedule& given) {
  const auto [schedule, model] = set_up(given);
  const bool locks = schedule.locks_lines();
  ScheduleResult result{{}, schedule.name, schedule.pipeline_postproc, find_hazards(schedule)};
  result.accumulate = schedule.accumulate;
  result.evaluates = schedule.evaluates();
  if (options_.run) {
    try_schedule(trace_, options_, plan_with(locks, what_if_), schedule, result_, result);
  } else {
    static_cast<StepTime&>(result) =
        time_schedule(schedule, cluster_of(model, locks), options_.steps);
    if (result_.dense_source == DenseSource::assumed)
      result.break_even_us = break_even_us(schedule, model, locks, result.step_us);
    const Scenario scenario{hardware_, *loads_[locks ? 1 : 0], model};
    result.range = range_of(schedule, scenario, result.step_us);
    add_tiers(schedule, scenario, result);
  }
  if (!options_.pipeline_postproc.empty())
    result.timeline.name +=
        schedule.pipeline_postproc ? ", postprocs pipelined" : ", postprocs in forward";
  return result;
}

void ScheduleSimulator::note(const std::string& text) {
  if (std::ranges::count(result_.notes, text) == 0) result_.notes.push_back(text);
}

ShardingPlan ScheduleSimulator::plan_with(bool prefetch, const WhatIf& what_if) const {
  std::vector<TableSpec> tables = trace_.schema().tables;
  for (TableSpec& table : tables) {
    if (leaves_out_caches_ && table.placement == Placement::cached)
      table.placement = Placement::device;
    // Position weights are given to the ids of every table.
    if (std::ranges::count(options_.postprocs, "position_weights") > 0) table.weighted.reset();
  }
  return what_if_plan(std::move(tables), sharding_, prefetch, hardware_.gpus_per_host(), what_if);
}

const Survey& ScheduleSimulator::survey() {
  if (survey_) return *survey_;
  LoadOptions options = load_options(plan_);
  options.batches = 1;
  options.progress = {};
  return survey_.emplace(trace_, plan_, options);
}

KeptRows ScheduleSimulator::kept_rows() {
  return has_kv_table(plan_) ? survey().rows_in(static_cast<double>(options_.keep_batches))
                             : KeptRows();
}

void ScheduleSimulator::add_tiers(const Schedule& schedule, const Scenario& scenario,
                                  ScheduleResult& result) {
  for (const std::string& text : tier_notes(plan_, hardware_, options_)) note(text);
  if (scenario.loads.tiers.counts().empty()) return;
  const ShardingPlan plan = at_load_factor(plan_with(schedule.locks_lines(), what_if_), options_);
  result.tiers = tier_uses(schedule, scenario, result.step_us,
                           memory_of(plan, optimizer_of(options_.optimizer, plan), kept_rows()),
                           Capacity(options_, hardware_, plan.ranks_per_host));
}

void ScheduleSimulator::set_dense_time() {
  if (profiled_) {
    if (!model_.stage_us.contains("forward") || !model_.stage_us.contains("backward"))
      result_.dense_source = DenseSource::profile;
    if (!options_.run) calibrate();
    for (const Role role : {Role::forward, Role::backward}) {
      if (profiled_->shows(role))
        model_.stage_us.emplace(name_of(role), profiled_->stages.at(role).gpu_us);
    }
    add_remarks(*profiled_, options_, result_);
  } else if (!model_.stage_us.contains("forward")) {
    const double us =
        assumed_forward_us(hardware_, model_.dense_parameters, full_.samples / plan_.ranks);
    model_.stage_us.insert({{"forward", us}, {"backward", 2 * us}});
    result_.dense_source = DenseSource::assumed;
  }
  result_.forward_us = model_.stage_us["forward"];
  result_.backward_us = model_.stage_us["backward"];
}

/// Fits `model_` to the profile under the options' plan, and simulates the step that was profiled.
void ScheduleSimulator::calibrate() {
  const Schedule ran = schedule_of(options_, *profiled_);
  const bool locks = ran.locks_lines();
  measure(locks, WhatIf());
  // With `prefetches`, the lookup and the filling of the cache each get a factor of their own.
  const ModelShape unfitted{
      .dense_parameters = model_.dense_parameters, .prefetches = true, .waits_for_stores = false};
  const std::map<Role, double> modelled = modelled_times(
      cluster_of(unfitted, locks), result_.batches, *profiled_, sharding_.has_plan());
  model_.overlaps_all_reduce = profiled_->overlaps_all_reduce;
  Calibration& calibration = result_.calibration.emplace(calibration_of(*profiled_, ran));
  const auto fitted_step_us = [&](bool keeps_waiting) {
    model_.stage_us.clear();
    fit_stages(*profiled_, modelled, keeps_waiting, model_, calibration);
    auto [schedule, model] = set_up(ran);
    schedule.accumulate = ran.accumulate;  // The options' period is for the other schedules.
    return time_schedule(schedule, cluster_of(model, locks), options_.steps, /*explain=*/false)
        .step_us;
  };
  if (profiled_->lacks_ranks())
    calibration.step_with_waiting_us = fitted_step_us(/*keeps_waiting=*/true);
  calibration.simulated_step_us = fitted_step_us(/*keeps_waiting=*/false);
  for (const auto& [stage, us] : options_.stage_us) model_.stage_us[stage] = us;
  if (what_if_.changes_tables()) {
    has_profiled_plan_ = false;
    loads_ = {};
  }
}

void ScheduleSimulator::note_absent_stages(const Schedule& schedule) {
  std::vector<std::string> absent;
  for (int s = 0; const Stage& stage : schedule.stages) {
    const bool is_expected =
        !stage.is_optional() && !(serves_training(stage.role) && schedule.evaluates());
    if (schedule.entry_of(s++) == nullptr && is_expected) absent.push_back(stage.name);
  }
  if (!absent.empty())
    note(fmt::format("{} leaves out {}, which so take no time", schedule.name, joined(absent)));
}

LoadOptions ScheduleSimulator::load_options(const ShardingPlan& plan) {
  const auto graph = std::make_shared<PostprocGraph>(chain_, /*pipelined=*/false);
  const auto ids = std::make_shared<PostprocGraph::Results>(graph->make_results(host_->backend()));
  const auto postproc = [this, graph, ids, samples = std::int64_t{0}](std::int64_t number,
                                                                      TraceBatch& batch) mutable {
    ids->at(kRawBatch).assign(*host_, batch.sparse);
    graph->run(*host_, /*late=*/true, number, {std::exchange(samples, samples + batch.samples)},
               *ids);
    batch.sparse = ids->at(output_of(chain_)).to_host(*host_);
  };
  return {.load_factor = options_.load_factor,
          .optimizer = optimizer_of(options_.optimizer, plan),
          .batches = result_.batches,
          .backend = &host_->backend(),
          .threads = options_.stream.threads,
          .postproc = chain_.empty() ? nullptr : std::function(postproc),
          .progress = options_.progress,
          .policy = policy_choice_of(options_)};
}

/// Replays the trace for the loads of the schedules that do, or do not, lock lines.
void ScheduleSimulator::measure(bool locks, const WhatIf& what_if) {
  const ShardingPlan plan = plan_with(locks, what_if);
  LoadOptions options = load_options(plan);
  if (has_kv_table(plan)) {
    const auto batches = static_cast<double>(options_.keep_batches);
    options.kept_rows = survey().rows_in(batches);
    options.new_rows = survey().new_rows_after(batches);
  }
  const Loads& loads =
      loads_[locks ? 1 : 0].emplace(measure_loads(trace_, plan, hardware_, options));
  if (loads.is_estimate())
    note(
        "the trace is too short to warm some caches, so their traffic is an estimate for a long "
        "run; `embsim replay` gives its range");
  if (loads.ranks > loads.ranks_per_host) note(network_note(hardware_, loads.ranks_per_host));
  result_.collective_bytes = loads.mean_bytes;
  result_.collective_bytes->all_reduce =
      (4 * model_.dense_parameters + loads.replica_bytes) * plan_.ranks;
}

Cluster ScheduleSimulator::cluster_of(const ModelShape& model, bool locks) {
  const std::optional<Loads>& loads = loads_[locks ? 1 : 0];
  if (!loads) measure(locks, what_if_);
  return modelled_cluster(hardware_, *loads, model);
}

StepRange ScheduleSimulator::range_of(const Schedule& schedule, const Scenario& scenario,
                                      double step_us) const {
  std::vector<Uncertainty> uncertainties =
      uncertainties_of(scenario, result_.dense_source == DenseSource::assumed);
  if (result_.calibration)
    uncertainties.push_back(uncertainty_of_fit(result_.calibration->error()));
  return step_range(schedule, scenario, uncertainties, step_us, /*pins_fits=*/has_profiled_plan_);
}

/// Finds `ScheduleResult::break_even_us` by bisection, on a few steps.
double ScheduleSimulator::break_even_us(const Schedule& schedule, ModelShape model, bool locks,
                                        double step_us) {
  constexpr int kSteps = 4;
  constexpr int kHalvings = 8;
  const auto step_with = [&](double dense_us) {
    model.stage_us["forward"] = schedule.has(Role::backward) ? dense_us / 3 : dense_us;
    model.stage_us["backward"] = 2 * dense_us / 3;
    return time_schedule(schedule, cluster_of(model, locks), kSteps, /*explain=*/false).step_us;
  };
  double high = 16 * step_us;
  const double least_beside = step_with(high) - high;
  const auto hides_all = [&](double dense_us) {
    return 0.99 * step_with(dense_us) <= dense_us + least_beside;
  };
  if (hides_all(0)) return 0;
  double low = high / 1024;
  for (int round = 0; round < kHalvings; ++round) {
    const double middle = std::sqrt(low * high);
    (hides_all(middle) ? high : low) = middle;
  }
  return high;
}

}  // namespace embsim
