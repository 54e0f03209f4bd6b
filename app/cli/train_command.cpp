#include <chrono>
#include <cmath>

#include "app/cli/command.h"
#include "app/cli/output.h"
#include "app/cli/shared_options.h"
#include "app/cli/trace_input.h"
#include "embsim/mpi.h"
#include "experiments/train/model_tables.h"
#include "runtime/sharding/ranks/launch.h"

namespace embsim::cli {
namespace {

constexpr std::int64_t kTimelineSteps = 200;

/// `mpirun` hides the terminal, so there it prints a line now and then.
std::function<void(const TrainProgress&)> progress_line(const Arguments& arguments) {
  using namespace std::chrono_literals;
  using Clock = std::chrono::steady_clock;
  const bool on_terminal = console().shows_progress();
  if (!is_rank_zero() || (!on_terminal && (!launch() || arguments.has("json")))) return {};
  return [on_terminal, shown = Clock::now()](const TrainProgress& now) mutable {
    if (Clock::now() - shown < (on_terminal ? 100ms : 5s)) return;
    shown = Clock::now();
    const std::string text = fmt::format("step {} of {}, loss {:.4f}, {} samples a second",
                                         with_commas(now.step), with_commas(now.steps), now.loss,
                                         with_commas(std::llround(now.samples_per_second)));
    on_terminal ? console().show_progress(text) : tell("training", text);
  };
}

TrainOptions train_options(const Arguments& arguments) {
  TrainOptions options{
      .tables = {arguments.find<Module>("module"), arguments.find<int>("dim"),
                 arguments.find<std::int64_t>("slots"), arguments.find<double>("load-factor"),
                 arguments.find<Store>("store")},
      .model = arguments.find("model").value_or(""),
      .folder = arguments.find("folder").value_or(""),
      .sharding = sharding_options(arguments),
      .teacher = arguments.has("teacher"),
      .shuffle = !arguments.has("no-shuffle"),
      .uneven_end = arguments.has("stop-together") ? UnevenEnd::stop_together : UnevenEnd::go_on,
      .postprocs = arguments.list("postproc"),
      .checkpoint = arguments.find("output").value_or(""),
      .resume = arguments.find("resume").value_or(""),
      .timeline_steps = arguments.has("timeline") ? kTimelineSteps : 0,
      .stream = stream_options(arguments),
      .progress = progress_line(arguments),
      .overwrite = arguments.has("overwrite")};
  if (arguments.has("bottom")) options.bottom = arguments.list<int>("bottom");
  if (arguments.has("top")) options.top = arguments.list<int>("top");
  if (const auto choice = arguments.find("pipeline-postproc"))
    options.pipeline_postproc = is_on(*choice, "--pipeline-postproc");
  arguments.read("optimizer", options.optimizer);
  arguments.read("learning-rate", options.learning_rate);
  arguments.read("batch-size", options.batch_size);
  arguments.read("epochs", options.epochs);
  arguments.read("steps", options.steps);
  if (!options.shuffle && arguments.has("shuffle-window"))
    throw Error("--shuffle-window", "has no effect with --no-shuffle", "leave one of them out");
  arguments.read("shuffle-window", options.shuffle_window);
  arguments.read("workers", options.workers);
  arguments.read("schedule", options.schedule);
  arguments.read("start-batch", options.start_batch);
  arguments.read("checkpoint-every", options.checkpoint_every);
  arguments.read("backend", options.backend);
  return options;
}

ExitStatus run_train(const Arguments& arguments) {
  Output output(arguments, "Training on " + joined(arguments.files()));
  const TrainOptions options = train_options(arguments);
  const bool imports = !arguments.files().empty() && !is_trace(arguments.files().front());
  TraceReader trace = open_trace(imports ? arguments : arguments.without({"batch-size", "dim"}));
  const TrainResult result = train(trace, options, world());
  output.show(result);
  output.write_timelines(result.timelines);
  return kDone;
}

}  // namespace

Command train_command() {
  return {
      "train",
      "Train a small DLRM, on one rank or under mpirun on many",
      "TRACE [--schedule NAME] [--module NAME] [--epochs N] [-o CHECKPOINT]",
      {{"Options",
        {{"epochs", "N", "passes over the trace (default 1)"},
         {"steps", "N", "stop once N steps are done in all"},
         {"output,o", "CHECKPOINT", "save everything there after each epoch, and at the end"},
         {"checkpoint-every", "N", "and every N steps"},
         {"resume", "CHECKPOINT", "go on from there"},
         {"backend", "NAME", "for the tables: plain, simd (default), cuda or emulated"}}},
       {"Options for the model, besides --dim",
        {{"module", "NAME", "dense, kv, mch or hash (default: as in the trace)"},
         {"load-factor", "F", "cache that share of each table's rows (default: no cache)"},
         {"slots", "N", "for mch and hash (default: the table's rows)"},
         {"store", "NAME", "for kv: resident (default), dram (default with a cache) or rocksdb"},
         {"folder", "DIR", "where RocksDB works"},
         {"model", "FILE", "TOML with each table's own module and options"},
         {"bottom", "N,M", "the bottom MLP's hidden widths (default 64)"},
         {"top", "N,M", "the top MLP's (default 128,64)"},
         {"optimizer", "NAME", "for the tables (default exact_adagrad)"},
         {"learning-rate", "X", "of all parameters (default 0.02)"},
         {"teacher", "", "take labels from a seeded model even if the trace has some"}}},
       {"Options for reading, besides --batch-size, which counts all ranks' samples",
        {{"no-shuffle", "", "keep the trace's order"},
         {"shuffle-window", "N", "the samples that are shuffled in memory (default 262144)"},
         {"stop-together", "", "end an epoch when the first rank has no sample left"},
         {"workers", "N", "threads that read ahead (default 1)"}}},
       {"Options for the pipeline and the ranks",
        {{"schedule", "NAME", "a built-in one (default sparse-dist), or a TOML file"},
         postproc_option,
         {"pipeline-postproc", "on|off", "by default, as in the schedule"},
         {"start-batch", "N", "the step from which semi-sync is stale (default 900)"},
         timeline_option,
         sharding_group().options[1],
         sharding_group().options[2],
         plan_option}},
       import_options()},
      run_train,
      /*uses_ranks=*/true};
}

}  // namespace embsim::cli
