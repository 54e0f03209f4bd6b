#include "app/cli/command.h"
#include "app/cli/output.h"
#include "app/cli/shared_options.h"
#include "app/cli/trace_input.h"
#include "experiments/pipeline/hardware_of.h"
#include "runtime/pipeline/schedule_file.h"

namespace embsim::cli {
namespace {

/// "NAME=1.5". A regular expression may have an = of its own.
std::pair<std::string, double> named_number(const std::string& option, const std::string& text,
                                            const char* example) {
  const std::size_t sign = text.rfind('=');
  if (sign == std::string::npos || sign == 0)
    throw Error("--" + option, in_quotes(text) + " is not a name and a number",
                fmt::format("write it as in {}", example));
  return {text.substr(0, sign), Arguments::convert<double>(option, text.substr(sign + 1))};
}

std::map<std::string, double> stage_times(const Arguments& arguments) {
  std::map<std::string, double> times;
  if (const auto dense = arguments.list<double>("dense-us"); !dense.empty()) {
    if (dense.size() != 2)
      throw Error("--dense-us", "needs two times",
                  "give forward's and backward's, as in 2000,4000");
    times = {{"forward", dense[0]}, {"backward", dense[1]}};
  }
  for (const std::string& text : arguments.list("stage-us")) {
    const auto [time, is_new] = times.insert(named_number("stage-us", text, "postproc=500"));
    if (!is_new)
      throw Error("--stage-us", fmt::format("gives the time of {} again", in_quotes(time->first)),
                  "give it once");
  }
  return times;
}

PipelineOptions pipeline_options(const Arguments& arguments) {
  const std::vector<std::string> profile = arguments.list("from-profile");
  PipelineOptions options{.schedules = arguments.list("schedule"),
                          .postprocs = arguments.list("postproc"),
                          .nccl = arguments.find("nccl").value_or(""),
                          .sharding = sharding_options(arguments),
                          .stage_us = stage_times(arguments),
                          .profile = {profile.begin(), profile.end()},
                          .run = arguments.has("run"),
                          .stream = stream_options(arguments)};
  for (const std::string& choice : arguments.list("pipeline-postproc"))
    options.pipeline_postproc.push_back(is_on(choice, "--pipeline-postproc"));
  arguments.read("hardware", options.hardware);
  arguments.read("load-factor", options.load_factor);
  arguments.read("optimizer", options.optimizer);
  arguments.read("dense-parameters", options.dense_parameters);
  arguments.read("steps", options.steps);
  arguments.read("backend", options.backend);
  if (arguments.has("backend") && !options.run && options.hardware != "here")
    throw Error("--backend", "would change nothing", "it is for --run and --hardware here");
  if (options.run && (arguments.has("hardware") || arguments.has("nccl")))
    throw Error("--run", "times this machine, and so takes no --hardware or --nccl",
                "leave them out");
  return options;
}

Job pipeline_job(const Arguments& arguments) {
  return [options = pipeline_options(arguments)](TraceReader& trace) {
    return report::to_json(pipeline(trace, options));
  };
}

ExitStatus run_pipeline(const Arguments& arguments) {
  PipelineOptions options = pipeline_options(arguments);
  options.progress = progress_meter("replaying");
  if (const auto name = arguments.find("print-schedule")) {
    print(schedule_text(*name));
    return kDone;
  }
  if (arguments.has("print-hardware")) {
    print(to_toml(hardware_of(options)));
    return kDone;
  }
  Output output(arguments, "Pipelines on " + joined(arguments.files()));
  TraceReader trace = open_trace(arguments);
  const PipelineResult result = pipeline(trace, options);
  warn(result.warnings);
  output.show(result);
  std::vector<Timeline> timelines;
  for (const ScheduleResult& own : result.results) {
    timelines.push_back(own.timeline);
    if (own.measured_step_us) timelines.push_back(own.measured_timeline);
  }
  output.write_timelines(timelines);
  return result.is_safe() ? kDone : kCheckFailed;
}

ExitStatus run_profile(const Arguments& arguments) {
  Output output(arguments, "Replay of " + joined(arguments.files()));
  ProfileOptions options{.threads = stream_options(arguments).threads};
  for (const std::string& text : arguments.all("scale")) {
    const auto [pattern, factor] = named_number("scale", text, "gemm=0.5");
    options.scales.push_back({pattern, factor});
  }
  const ProfileResult result =
      profile({arguments.files().begin(), arguments.files().end()}, options);
  output.show(result);
  output.write_timelines(result.timelines);
  return kDone;
}

}  // namespace

Command pipeline_command() {
  OptionGroup sharding = sharding_group();
  sharding.options.insert(
      sharding.options.end(),
      {plan_option,
       {"load-factor", "F", "every cache's share of its tables' rows (default 0.2)"},
       optimizer_option});
  return {
      "pipeline",
      "Check train pipelines for hazards, and simulate what they overlap",
      "TRACE [--schedule A,B] [--hardware NAME] [--dense-us FWD,BWD]",
      {{"Options",
        {{"schedule", "A,B",
          "TOML files, or from base, sparse-dist, prefetch, fused, semi-sync,\nstaged, "
          "staged-prefetch (default: all of these)"},
         postproc_option,
         {"pipeline-postproc", "on,off", "either or both (default: as in TorchRec)"},
         {"steps", "N", "the steps to simulate (default 100)"},
         {"run", "", "also train under each schedule, and give the simulator's error"},
         {"backend", "NAME", "for --run and --hardware here: simd (default), plain or cuda"},
         timeline_option,
         {"print-schedule", "NAME", "only print a schedule's file"}}},
       {"Options for times",
        {{"dense-us", "FWD,BWD", "the dense model's microseconds (default: an assumption)"},
         {"from-profile", "FILE,...", "take those from PyTorch's profile"},
         {"dense-parameters", "N", "for that assumption, and the all-reduce (default 16000000)"},
         {"stage-us", "STAGE=US,...", "any other stage's time, as in postproc=500"},
         {"hardware", "NAME", "v100, a100, h100 (default), a TOML file, or here to measure it"},
         {"nccl", "FILE.csv", "fit the collectives to these measurements"},
         {"print-hardware", "", "only print that hardware's file"}}},
       sharding,
       import_options()},
      run_pipeline,
      /*uses_ranks=*/false,
      pipeline_job};
}

Command profile_command() {
  return {"profile",
          "Replay PyTorch's profiles, and ask what faster kernels would gain",
          "FILE... [--scale REGEX=FACTOR]...",
          {{"Options",
            {{"scale", "REGEX=FACTOR", "multiply the time of the kernels whose names match"},
             timeline_option}}},
          run_profile};
}

}  // namespace embsim::cli
