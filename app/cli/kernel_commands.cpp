// The commands that run kernels on tables: demo, check, train and infer.

#include <chrono>
#include <cmath>

#include "app/cli/call.h"
#include "embsim/mpi.h"
#include "runtime/sharding/ranks/launch.h"

namespace embsim::cli {
namespace {

ExitStatus run_demo(Call& call) {
  if (!call.files().empty())
    throw Error(call.files().front(), "is not an option", "name the folder to write with `output`");
  const std::filesystem::path folder = call.path("output", "embsim-demo");
  std::error_code problem;
  std::filesystem::create_directories(folder, problem);
  if (problem)
    throw Error(folder.string(), problem.message(), "choose another folder with `output`");
  call.report_to(folder / "report.html");
  const DemoResult result = demo(call.read<DemoOptions>({.trace = folder / "trace.h5"}));
  return call.show(result, result.check.passed());
}

ExitStatus run_check(Call& call) {
  auto options = call.read<CheckOptions>({.failures_folder = "embsim-failures"});
  if (!call.files().empty() && call.files().front().ends_with(".json"))
    throw Error(call.files().front(), "is not a trace", "if it is a case, give it as `case`");
  std::optional<TraceReader> trace = call.open_any_trace();
  if (trace) options.trace = &*trace;
  const CheckResult result = check(options);
  return call.show_job(result, options, options.trace, result.passed());
}

/// Gives training's progress callback. `mpirun` hides the terminal, so there the callback prints a
/// line now and then.
std::function<void(const TrainProgress&)> progress_line(const Call& call) {
  using namespace std::chrono_literals;
  using Clock = std::chrono::steady_clock;
  const bool on_terminal = shows_progress();
  if (!is_rank_zero() || (!on_terminal && (!launch() || call.common().json))) return {};
  return [on_terminal, shown = Clock::now()](const TrainProgress& now) mutable {
    if (Clock::now() - shown < (on_terminal ? 100ms : 5s)) return;
    shown = Clock::now();
    const std::string text = fmt::format("step {} of {}, loss {:.4f}, {} samples per second",
                                         with_commas(now.step), with_commas(now.steps), now.loss,
                                         with_commas(std::llround(now.samples_per_second)));
    if (on_terminal) {
      show_progress(text);
    } else {
      tell("training", text);
    }
  };
}

ExitStatus run_train(Call& call) {
  constexpr std::int64_t kTimelineSteps = 200;
  const auto options =
      call.read<TrainOptions>({.timeline_steps = call.has("timeline") ? kTimelineSteps : 0,
                               .progress = progress_line(call)});
  if (!options.shuffle && call.has("shuffle_window"))
    throw Error("shuffle_window", "has no effect with `no_shuffle`", "leave one of them out");
  TraceReader trace = call.open_trace();
  return call.show_job(train(trace, options, world()), options, &trace);
}

ExitStatus run_infer(Call& call) {
  if (call.files().size() < 2)
    throw Error("embsim infer", "needs a checkpoint and a trace",
                "write it as in `embsim infer model.h5 trace.h5`");
  const auto options = call.read<InferOptions>({.shards = world().ranks()});
  const Checkpoint checkpoint(call.files().front());
  TraceReader trace = call.open_trace(/*first=*/1);
  return call.show_job(infer(checkpoint, trace, options, world()), options, &trace);
}

}  // namespace

std::vector<Command> kernel_commands() {
  const Fields folder{
      output_field("output", "where trace.h5 and report.html go; by default embsim-demo")
          .called("DIR")};
  return {{.name = "demo",
           .summary = "Answer five questions about a made-up model, and write a report",
           .usage = "[-o DIR]",
           .options = folder + sample_fields<DemoOptions>(),
           .result = sample_fields<DemoResult>(),
           .run = run_demo,
           .title = "embsim demo",
           .activity = "demo"},
          {.name = "check",
           .summary = "Check every operator on every backend against an fp64 reference",
           .usage = "[TRACE] [--case FILE...]",
           .options = sample_fields<CheckOptions>(),
           .result = sample_fields<CheckResult>(),
           .run = run_check,
           .title = "Check of the operators",
           .activity = "checking",
           .imports = true},
          {.name = "train",
           .summary = "Train a small DLRM, on one rank or under mpirun on many",
           .usage = "TRACE [--schedule NAME] [--module NAME] [--epochs N] [-o CHECKPOINT]",
           .options = sample_fields<TrainOptions>() + Fields{timeline_field()},
           .result = sample_fields<TrainResult>(),
           .run = run_train,
           .title = "Training on",
           .imports = true,
           .uses_ranks = true},
          {.name = "infer",
           .summary = "Serve a trace from a quantised, sharded checkpoint, and measure the error",
           .usage = "CHECKPOINT TRACE [--bits N] [--shards N]",
           .options = sample_fields<InferOptions>(),
           .result = sample_fields<InferResult>(),
           .run = run_infer,
           .title = "Inference from",
           .activity = "serving",
           .imports = true,
           .uses_ranks = true}};
}

}  // namespace embsim::cli
