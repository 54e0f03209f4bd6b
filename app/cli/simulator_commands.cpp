// The commands that simulate: replay, curve, plan, zch, pipeline and profile.

#include "app/cli/call.h"
#include "experiments/pipeline/measure.h"
#include "runtime/pipeline/schedule.h"

namespace embsim::cli {
namespace {

// Each `options_of` adds the rules that depend on which options were given.

template <class Options>
Options options_of(const Call& call) {
  return call.read<Options>();
}

template <>
ReplayOptions options_of(const Call& call) {
  auto options = call.read<ReplayOptions>();
  options.explain |= call.has("report") || call.has("csv") || call.has("optimizer");
  return options;
}

template <>
ZchOptions options_of(const Call& call) {
  auto options = call.read<ZchOptions>();
  for (const Field& field : fields_of(options)) {
    for (const std::string module : {"mch", "hash", "kv"}) {
      if (field.group == "Options for " + module && call.has(field.name) &&
          std::ranges::count(options.modules, module) == 0)
        throw Error(std::string(field.name), "is for " + module,
                    "add that to `module`, or leave this out");
    }
  }
  const bool kv_ages =
      options.kv.rule == EvictionRule::age || options.kv.rule == EvictionRule::age_and_count;
  if (!call.has("ttl") && (kv_ages || options.hash.eviction == HashEviction::ttl))
    throw Error("ttl", "is missing",
                "give the batches, or the time, for which a row outlives its last lookup");
  if (call.has("decay_exponent") && options.mch.policy == MchPolicy::lfu)
    throw Error("decay_exponent", "would change nothing", "add `mch_policy=lru` or distance_lfu");
  return options;
}

template <>
PipelineOptions options_of(const Call& call) {
  auto options = call.read<PipelineOptions>();
  if (call.has("backend") && !options.run && options.hardware != "here")
    throw Error("backend", "would change nothing", "it is for `run` and `hardware=here`");
  if (options.run && (call.has("hardware") || call.has("nccl")))
    throw Error("run", "times this machine, and so takes no `hardware` or `nccl`",
                "leave them out");
  return options;
}

/// Completes the command of a job that takes a trace and options, from the types of that job.
template <auto kJob, class Options, class Result>
Command on_trace(Command command, Result (* /*job*/)(TraceReader&, const Options&)) {
  command.options = sample_fields<Options>() + command.options;
  command.result = sample_fields<Result>();
  command.imports = true;
  if constexpr (requires { report::to_csv(Result()); }) {
    command.options.push_back(output_field("csv", "also write all the figures as CSV"));
    command.csv_header = report::to_csv(Result());
  }
  command.job = [](const Call& call) -> Job {
    return [options = options_of<Options>(call)](TraceReader& trace) {
      return Value::of(kJob(trace, options));
    };
  };
  if (command.run != nullptr) return command;
  command.run = [](Call& call) {
    const auto options = options_of<Options>(call);
    TraceReader trace = call.open_trace();
    return call.show_job(kJob(trace, options), options, &trace);
  };
  return command;
}

template <auto kJob>
Command on_trace(Command command) {
  return on_trace<kJob>(std::move(command), kJob);
}

ExitStatus run_pipeline(Call& call) {
  const auto options = options_of<PipelineOptions>(call);
  if (call.has("print_schedule") || call.has("print_hardware")) {
    print(call.has("print_schedule") ? schedule_text(call.path("print_schedule"))
                                     : to_toml(hardware_of(options)));
    return kDone;
  }
  TraceReader trace = call.open_trace();
  const PipelineResult result = pipeline(trace, options);
  const ExitStatus status = call.show_job(result, options, &trace, result.is_safe());
  std::vector<Timeline> timelines;
  for (const ScheduleResult& own : result.results) {
    timelines.push_back(own.timeline);
    if (own.measured_step_us) timelines.push_back(own.measured_timeline);
  }
  call.write_timelines(timelines);
  return status;
}

ExitStatus run_profile(Call& call) {
  const auto options = call.read<ProfileOptions>();
  return call.show_job(profile({call.files().begin(), call.files().end()}, options), options,
                       /*trace=*/nullptr);
}

}  // namespace

std::vector<Command> simulator_commands() {
  return {
      on_trace<replay>(
          {.name = "replay",
           .summary = "Give the hit rates of FBGEMM's caches, or of other policies, on a trace",
           .usage = "TRACE [--policy A,B] [--load-factor F,G | --cache-rows N,M]",
           .title = "Replay of",
           .activity = "replaying"}),
      on_trace<curve>({.name = "curve",
                       .summary = "Give each table's miss rate at every size of an LRU cache",
                       .usage = "TRACE",
                       .title = "Miss curves of",
                       .activity = "measuring"}),
      on_trace<plan>(
          {.name = "plan",
           .summary = "Find the sharding and placement of tables with the shortest simulated step",
           .usage = "TRACE [--ranks N] [--hardware NAME] [--budget SIZE]",
           .title = "Plan for",
           .activity = "planning"}),
      on_trace<zch>({.name = "zch",
                     .summary = "Compare zero-collision schemes and sizes on a trace's raw ids",
                     .usage = "TRACE (--slots N,M | --budget SIZE,SIZE) [--module A,B]",
                     .title = "Zero-collision schemes on",
                     .activity = "replaying"}),
      on_trace<pipeline>(
          {.name = "pipeline",
           .summary = "Simulate the step time of train pipelines, and check them for races",
           .usage = "TRACE [--schedule A,B] [--hardware NAME] [--dense-us FWD,BWD]",
           .options = {timeline_field(),
                       {"print_schedule", std::string(), "only print that schedule's file"},
                       {"print_hardware", false, "only print the hardware's file"}},
           .run = run_pipeline,
           .title = "Pipelines on",
           .activity = "replaying"}),
      {.name = "profile",
       .summary = "Show where a PyTorch profile's time goes, and what faster kernels would gain",
       .usage = "FILE... [--scale REGEX=FACTOR]...",
       .options = sample_fields<ProfileOptions>() + Fields{timeline_field()},
       .result = sample_fields<ProfileResult>(),
       .run = run_profile,
       .title = "Replay of"}};
}

}  // namespace embsim::cli
