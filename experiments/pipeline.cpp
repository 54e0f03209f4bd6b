#include "embsim/pipeline.h"

#include <algorithm>

#include "core/base/text.h"
#include "experiments/pipeline/capacity.h"
#include "experiments/pipeline/schedule_simulator.h"
#include "experiments/pipeline/what_if.h"
#include "experiments/shared_fields.h"
#include "runtime/pipeline/hazards.h"
#include "runtime/sharding/torchrec_plan.h"
#include "runtime/tables/kv/tiers.h"
#include "sim/policies/admission.h"
#include "sim/policies/cache_policy.h"

namespace embsim {

template <>
inline constexpr auto kNames<PipelineResult::DenseSource> =
    std::to_array<std::string_view>({"given", "profile", "assumed"});

namespace {

std::vector<Schedule> schedules_of(const PipelineOptions& options) {
  std::vector<Schedule> schedules;
  for (const std::string& name :
       options.schedules.empty() ? training_schedules() : options.schedules) {
    Schedule schedule = load_schedule(name);
    if (options.pipeline_postproc.empty()) schedules.push_back(schedule);
    for (const bool pipelined : options.pipeline_postproc) {
      schedule.pipeline_postproc = pipelined;
      schedules.push_back(schedule);
    }
  }
  return schedules;
}

void require_stage_times(const PipelineOptions& options, const std::vector<Schedule>& schedules) {
  std::vector<std::string_view> stages{"forward", "backward"};
  if (!options.profile.empty()) stages.emplace_back("other");
  for (const Schedule& schedule : schedules) {
    for (const Entry& entry : schedule.step) {
      const std::string& name = schedule.stages[entry.stage].name;
      if (std::ranges::count(stages, name) == 0) stages.push_back(name);
    }
  }
  for (const auto& [stage, us] : options.stage_us) {
    choose(stage, stages, "stage_us");
    if (!(us >= 0 && us <= 1e9))
      throw Error("the time of " + stage, fmt::format("{} is out of range", us),
                  "give from 0 to 10^9 microseconds");
    if (options.run && stage != "forward" && stage != "backward")
      throw Error("stage_us", fmt::format("sets the time of {}, which `run` measures", stage),
                  "leave out one of them");
  }
  const auto given = options.stage_us.count("forward") + options.stage_us.count("backward");
  const bool forward_suffices =
      options.stage_us.contains("forward") && std::ranges::all_of(schedules, &Schedule::evaluates);
  if (given == 1 && !forward_suffices && options.profile.empty())
    throw Error("dense_us", "the dense model's time is given by half",
                "give forward and backward, or a profile");
}

/// Refuses a policy that the simulator cannot run, and notes what another than FBGEMM's leaves out.
void check_policy(const PipelineOptions& options, std::vector<std::string>& notes) {
  const ChosenPolicy policy(policy_choice_of(options));
  if (policy.kind.lookahead != PolicyKind::Lookahead::present ||
      policy.kind.eviction == PolicyKind::Eviction::never)
    throw Error("policy", policy.name + " must know later batches or a warm-up",
                "try it with `embsim replay`");
  if (options.admission != "none" && !policy.takes_admission)
    throw Error("admission", "does not act on " + policy.name, "choose a policy such as lru");
  if (options.admit_count != PipelineOptions().admit_count && options.admission != "count")
    throw Error("admit_count", "would change nothing", "add `admission=count`");
  if (options.policy == PipelineOptions().policy) return;
  if (options.run) throw Error("run", "trains with FBGEMM's LRU cache", "leave out `policy`");
  notes.push_back(
      fmt::format("{} decides which rows move, but it locks no lines, and its kernels are timed as "
                  "FBGEMM's LRU's",
                  policy.name));
}

/// Warns of each key-value table that TorchRec has no kernel for.
void warn_of_stores(const ShardingPlan& plan, std::vector<std::string>& warnings) {
  for (const ShardedTable& table : plan.tables) {
    const std::string_view objection = key_value_objection(table);
    if (table.is_key_value() && !objection.empty())
      warnings.push_back(fmt::format("table {} {}", in_quotes(table.spec.name), objection));
  }
}

/// Turns the bytes of a step that runs every collective into those of the schedule's mean step.
void scale_to_schedule(CollectiveBytes& bytes, const ScheduleResult& schedule) {
  bytes.all_reduce /= schedule.accumulate;
  if (schedule.evaluates) bytes.exchange_gradients = bytes.all_reduce = 0;
}

}  // namespace

std::vector<Schedule> checked_schedules(const TraceReader& trace, const PipelineOptions& options) {
  const std::vector<Schedule> schedules = schedules_of(options);
  require_stage_times(options, schedules);
  require_bounds(options);
  check_what_if(options);
  if (trace.batches() == 0) throw Error("trace", "has no batches", "give one with ids");
  return schedules;
}

bool ScheduleResult::is_safe() const { return std::ranges::all_of(hazards, &Hazard::intended); }

std::optional<Tier> ScheduleResult::bounding_tier() const {
  const auto most = std::ranges::max_element(tiers, {}, &TierUse::exposed_us);
  if (most == tiers.end() || most->exposed_us < 0.05 * step_us) return std::nullopt;
  return most->tier;
}

bool PipelineResult::is_safe() const {
  return std::ranges::all_of(results, &ScheduleResult::is_safe);
}

PipelineResult pipeline(TraceReader& trace, const PipelineOptions& options) {
  const std::vector<Schedule> schedules = checked_schedules(trace, options);
  if (options.run && (options.sharding.ranks.value_or(1) != 1 || options.sharding.has_plan()))
    throw Error("run", "trains one TBE on one rank", "leave out `ranks` and the plan");
  PipelineResult result;
  check_policy(options, result.notes);
  const WhatIf what_if = WhatIf::of(options);
  ScheduleSimulator simulator(trace, options, result, what_if);
  const bool locks = std::ranges::any_of(schedules, &Schedule::locks_lines);
  if (!options.run) {
    const ShardingPlan plan = simulator.plan_with(locks, what_if);
    if (what_if.changes_tables()) warn_of_stores(plan, result.warnings);
    require_fit(plan, options, simulator.hardware(), result.warnings);
    warn_of_growth(plan, simulator.kept_rows(), options, simulator.hardware(), result.warnings);
  }
  for (const Schedule& schedule : schedules) result.results.push_back(simulator.judge(schedule));
  if (result.collective_bytes) scale_to_schedule(*result.collective_bytes, result.results.front());
  return result;
}

Fields fields_of(PipelineOptions& options) {
  const auto set_dense = [&](const std::vector<double>& us) {
    if (us.size() != 2)
      throw Error("dense_us", "needs two times", "give forward's and backward's, as in 2000,4000");
    options.stage_us = {{"forward", us[0]}, {"backward", us[1]}};
  };
  const auto set_profile = [&](const std::vector<std::string>& files) {
    options.profile = {files.begin(), files.end()};
  };
  const Fields general{
      Field("schedule", options.schedules,
            "TOML files, or from base, sparse-dist, prefetch, fused, semi-sync, staged, "
            "staged-prefetch, sparse-dist-lite, staged-lookup, accumulate, eval, eval-fused and "
            "eval-lookup; by default all of those that train")
          .may_be_path()
          .called("A,B"),
      postprocs_field(options.postprocs),
      Field("pipeline_postproc", options.pipeline_postproc,
            "whether the postprocs run ahead: either or both; by default as in TorchRec")
          .called("on,off"),
      accumulate_field(options.accumulate),
      Field("steps", options.steps, "the steps to simulate").within(1, 1e5),
      {"run", options.run, "also train under each schedule, and give the simulator's error"},
      backend_field(options.backend, "what `run` and `hardware=here` measure")};
  Field ssd =
      Field("ssd", options.ssd, "each host's SSDs, or 0 for none; by default the hardware's")
          .in_bytes();
  ssd.bounds.least = 0;
  const Fields times{
      Field::through("dense_us", std::vector<double>(), set_dense,
                     "the dense model's microseconds; by default they are assumed")
          .called("FWD,BWD"),
      Field::through("from_profile", std::vector<std::string>(), set_profile,
                     "fit the stages to PyTorch's profiles of one rank, or of all")
          .may_be_path(),
      Field("postproc_range", options.postproc_range,
            "make the profile's range of this name, or regular expression, the stage postproc")
          .called("NAME"),
      Field("profile_schedule", options.profile_schedule,
            "the schedule that the profile ran; by default it is detected")
          .may_be_path()
          .called("NAME"),
      Field("dense_parameters", options.dense_parameters,
            "the dense model's size, for the assumed times and the all-reduce")
          .within(0),
      Field("stage_us", options.stage_us, "any other stage's time, as in postproc=500")
          .called("STAGE=US,..."),
      Field("hardware", options.hardware,
            "v100, a100-40gb, a100, h100, h200, b200, a TOML file, or here to measure this "
            "machine; by default h100")
          .may_be_path()
          .called("NAME"),
      Field("hbm", options.hbm, "each GPU's memory, as in 40GiB; by default the hardware's")
          .in_bytes(),
      Field("dram", options.dram, "each host's memory; by default the hardware's").in_bytes(),
      ssd,
      {"nccl", options.nccl, "fit the collectives to the measurements in this CSV file"},
      Field("network_gb_s", options.network_gb_s,
            "the gigabytes a second from each GPU to other hosts; by default the hardware's")
          .within(1e-3, 1e6)};
  const Fields caches{
      Field("load_factor", options.load_factor,
            "every cache's share of its tables' rows; by default the plan's, or 0.2")
          .positive(),
      Field("policy", options.policy,
            "every cache's policy: one of replay's, except static, lookahead and belady")
          .called("NAME"),
      Field("admission", options.admission, "the rule for which missed rows enter a cache")
          .among(kAdmissionNames),
      admit_count_field(options.admit_count), optimizer_field(options.optimizer)};
  const Fields tiers{
      {"module", options.module, "the kind of every table; by default as in the trace"},
      Field("store", options.store,
            "what lies below every cache; by default the plan's, or dram for kv")
          .among(std::span(kNames<Store>).subspan(1)),
      Field("cache_rows", options.cache_rows, "the rows of each TBE's cache in HBM")
          .within(1, 0x1p40L),
      Field("dram_rows", options.dram_rows,
            "put DRAM of so many rows, and then an SSD, below each cache; 0 is an SSD alone")
          .within(0, 0x1p40L),
      Field("l2_cache_size", options.l2_cache_size, "the same in GiB, as in TorchRec")
          .within(0, 0x1p30L)
          .called("GIB"),
      Field("keep_batches", options.keep_batches,
            "the batches whose ids a kv table holds: the job's length, or in DRAM alone its rows' "
            "time to live")
          .within(1)};
  const Fields sharding = fields_of(options.sharding);
  return general + in_group("Options for times", times) +
         in_group(sharding[0].group, sharding + caches) +
         in_group("Options for key-value and managed-collision tables", tiers);
}

Fields fields_of(const TierUse& use) {
  return fields_with_rates(use, use.seconds) +
         Fields{{"exposed_us", use.exposed_us,
                 "how much shorter the step would be if it took no time"},
                {"stored_bytes", use.stored_bytes,
                 "what the tables take of it, on the fullest rank or host"},
                {"busy_share", use.busy_share, "the share of the time in which a host's SSDs work"},
                {"endurance_share", use.endurance_share,
                 "the share of their rated daily writes that they get"}};
}

Fields fields_of(const ScheduleResult& result) {
  const auto of_hazard = [](const Hazard& hazard, std::size_t /*number*/) -> Fields {
    const auto side = [](const Hazard::Side& of) {
      return Value::of(Fields{{"stage", of.stage, ""}, {"batch", of.batch, ""}});
    };
    return {{"kind", hazard.kind, "what is wrong with the order of two stages"},
            {"first", side(hazard.first), "the stage and batch that a serial loop runs first"},
            {"second", side(hazard.second), "the other stage and its batch"},
            {"data", unless_empty(hazard.data), "what both use"},
            {"intended", hazard.intended, "whether the schedule says stale_ok"},
            {"text", hazard.text, "the hazard in words"}};
  };
  const auto of_stage = [](const StageTime& stage, std::size_t /*number*/) -> Fields {
    return {{"stage", stage.stage, "its name"},
            {"stream", stage.stream, "where it runs"},
            {"us", stage.us, "its time alone, on its slowest rank"},
            {"exposed_us", stage.exposed_us, "its time on the critical path"}};
  };
  const auto of_stretch = [](const PathStep& step, std::size_t /*number*/) -> Fields {
    return {{"stage", step.stage, "the stage"},
            {"batch", step.batch, "its batch, counted from the one that the step trains"},
            {"rank", step.rank, "its rank"},
            {"us", step.us, "its time on the path"}};
  };
  const auto of_assumption = [](const Assumption& own, std::size_t /*number*/) -> Fields {
    return {{"name", own.name, "the part of the costs"},
            {"low_factor", own.low_factor, "the least ratio of its real time to the modelled one"},
            {"high_factor", own.high_factor, "the largest such ratio"},
            {"step_low_us", own.low_us, "the shortest step if only this part is wrong"},
            {"step_high_us", own.high_us, "the longest such step"}};
  };
  const StepRange range = result.range.value_or(StepRange());
  const auto if_known = [&](double us) { return result.range ? std::optional(us) : std::nullopt; };
  return {
      {"schedule", result.schedule, "the schedule's name"},
      {"pipeline_postproc", result.pipeline_postproc, "whether the postprocs run ahead"},
      {"step_us", result.step_us, "the simulated time of a step, which takes one batch"},
      {"step_low_us", if_known(range.low_us), "the lower end of a real step's likely range"},
      {"step_high_us", if_known(range.high_us), "the upper end of that range"},
      Field::each("assumptions", range.assumptions, of_assumption,
                  "what the step rests on, with what moves it most first"),
      {"accumulate", result.accumulate, "the batches for each step of the dense optimizer"},
      {"evaluates", result.evaluates, "whether it only evaluates, and trains nothing"},
      {"overlap", result.overlap, "the share of transfers during which a GPU also computes"},
      {"extra_bytes", result.measured_step_us ? std::nullopt : std::optional(result.extra_bytes),
       "the memory for the batches ahead, on the fullest rank"},
      {"break_even_us", result.break_even_us, "the dense time beyond which it hides no more"},
      {"measured_step_us", result.measured_step_us, "with `run`: the time that a step took"},
      {"safe", result.is_safe(), "whether it intends every hazard that it has"},
      Field::each("hazards", result.hazards, of_hazard, "the stages whose order is not right"),
      Field::each("stages", result.stages, of_stage, "each stage's mean time"),
      {"tiers", result.tiers, "the key-value tables' traffic on all ranks, in the costed batches"},
      {"bounding_tier", result.bounding_tier(),
       "the tier that adds most to the step, if one adds 5%"},
      Field::each("critical_path", result.critical_path, of_stretch, "what bounds the last step")};
}

Fields fields_of(const PipelineResult& result) {
  return {{"hardware", result.hardware, "the hardware profile, or with `run` the backend"},
          {"ranks", result.ranks, "the ranks that share the tables"},
          {"steps", result.steps, "the steps that were simulated"},
          {"batches", result.batches, "the batches that gave the steps their costs"},
          {"forward_us", result.forward_us, "the dense model's forward"},
          {"backward_us", result.backward_us, "the dense model's backward"},
          {"dense_source", result.dense_source, "where those two times come from"},
          {"dense_parameters", result.dense_parameters, "the size of the dense model"},
          {"collective_bytes", result.collective_bytes,
           "the bytes between ranks in a mean step of the first schedule"},
          {"calibration", result.calibration, "with `from_profile`: how the stages were fitted"},
          {"safe", result.is_safe(), "whether every schedule is safe"},
          {"results", result.results, "one for each schedule"},
          notes_field(result.notes),
          warnings_field(result.warnings)};
}

}  // namespace embsim
