#include "app/cli/command.h"
#include "app/cli/output.h"
#include "app/cli/shared_options.h"
#include "app/cli/trace_input.h"

namespace embsim::cli {
namespace {

const Option load_factor_option{"load-factor", "F,G", "cache sizes as shares of the cached rows"};

ReplayOptions replay_options(const Arguments& arguments) {
  ReplayOptions options{.load_factors = arguments.list<double>("load-factor"),
                        .cache_rows = arguments.list<std::int64_t>("cache-rows"),
                        .sharding = sharding_options(arguments),
                        .explain = arguments.has("explain") || arguments.has("report") ||
                                   arguments.has("csv") || arguments.has("optimizer"),
                        .per_batch = arguments.has("per-batch"),
                        .stream = stream_options(arguments)};
  if (arguments.has("policy")) options.policies = arguments.list("policy");
  arguments.read("ways", options.ways);
  arguments.read("prefetch-depth", options.prefetch_depth);
  arguments.read("passes", options.multipass.num_passes);
  arguments.read("min-pass-size", options.multipass.min_splitable_pass_size);
  arguments.read("lookahead", options.lookahead);
  arguments.read("warmup", options.warmup);
  arguments.read("backend", options.backend);
  arguments.read("optimizer", options.optimizer);
  return options;
}

Job replay_job(const Arguments& arguments) {
  return [options = replay_options(arguments)](TraceReader& trace) {
    return report::to_json(replay(trace, options));
  };
}

ExitStatus run_replay(const Arguments& arguments) {
  Output output(arguments, "Replay of " + joined(arguments.files()));
  output.open_csv(report::to_csv(ReplayResult{}));
  ReplayOptions options = replay_options(arguments);
  options.progress = progress_meter("replaying");
  TraceReader trace = open_trace(arguments);
  const ReplayResult result = replay(trace, options);
  warn(result.warnings);
  output.show(result);
  return kDone;
}

ExitStatus run_curve(const Arguments& arguments) {
  Output output(arguments, "Miss curves of " + joined(arguments.files()));
  output.open_csv(report::to_csv(CurveResult{}));
  CurveOptions options{.load_factors = arguments.list<double>("load-factor"),
                       .cache_rows = arguments.list<std::int64_t>("cache-rows"),
                       .sharding = sharding_options(arguments),
                       .threads = stream_options(arguments).threads,
                       .progress = progress_meter("measuring")};
  arguments.read("bins", options.bins);

  TraceReader trace = open_trace(arguments);
  const CurveResult result = curve(trace, options);
  warn(result.warnings);
  output.show(result);
  return kDone;
}

ExitStatus run_plan(const Arguments& arguments) {
  Output output(arguments, "Plan for " + joined(arguments.files()));
  const auto budget = arguments.find("budget");
  if (!budget)
    throw Error("--budget", "is missing", "give each rank's HBM for tables, as in --budget 20GiB");
  PlanOptions options{.budget = parse_bytes(*budget),
                      .sharding = sharding_options(arguments),
                      .prefetch_pipeline = arguments.has("prefetch-pipeline"),
                      .output = arguments.find("output").value_or(""),
                      .threads = stream_options(arguments).threads,
                      .progress = progress_meter("planning"),
                      .overwrite = arguments.has("overwrite")};
  arguments.read("optimizer", options.optimizer);

  TraceReader trace = open_trace(arguments);
  const PlanResult result = plan(trace, options);
  warn(result.warnings);
  output.show(result);
  return kDone;
}

}  // namespace

Command replay_command() {
  return {"replay",
          "Run a trace through FBGEMM's caches or others, and explain their misses",
          "TRACE [--policy A,B] [--load-factor F,G | --cache-rows N,M]",
          {{"Options",
            {{"policy", "A,B",
              "from fbgemm-lru (default), fbgemm-lfu, fbgemm-direct, lru, lfu, fifo,\nsieve, "
              "s3-fifo, arc, static, lookahead, belady"},
             {"load-factor", "F,G", load_factor_option.help + " (default 0.2)"},
             {"cache-rows", "N,M", "the rows of each cache, rounded up to whole sets"},
             {"explain", "",
              "add each table's counts, the causes of misses, and bytes moved;\n--report, --csv "
              "and --optimizer do so too"},
             {"warmup", "N", "do not count the first N batches; static learns from them"},
             {"lookahead", "K", "the later batches that lookahead knows (default 8)"},
             optimizer_option,
             {"per-batch", "", "give each batch's counts in JSON and CSV, not up to 100 runs'"},
             csv_option}},
           {"Options for FBGEMM's caches",
            {{"ways", "N", "32 (default), or 64 as on AMD's GPUs"},
             {"prefetch-depth", "N", "for LRU: lock the lines of the N batches before (default 0)"},
             {"passes", "N", "for LRU: prefetch each batch in up to N passes (default 1)"},
             {"min-pass-size", "N", "the fewest ids in a pass (default 6291456, as in FBGEMM)"},
             {"backend", "NAME", "plain, simd (default), cuda or emulated"}}},
           sharding_group(),
           import_options()},
          run_replay,
          /*uses_ranks=*/false,
          replay_job};
}

Command curve_command() {
  OptionGroup sharding = sharding_group();
  sharding.title = "Options for ranks";
  sharding.options.pop_back();  // A curve is always of one table.
  return {"curve",
          "Give each table's exact LRU miss curve, and its statistics for TorchRec",
          "TRACE",
          {{"Options",
            {load_factor_option,
             {"cache-rows", "N,M", "the rows of each cache (default: a spread of both kinds)"},
             {"bins", "N", "the most bins in mrc_hist_counts (default 1000)"},
             csv_option}},
           sharding,
           import_options()},
          run_curve};
}

Command plan_command() {
  OptionGroup sharding = sharding_group();
  sharding.title = "Options for ranks";
  return {"plan",
          "Choose placements and load factors within a budget of HBM",
          "TRACE --budget SIZE",
          {{"Options",
            {{"budget", "SIZE", "each rank's HBM for tables, caches and state, as in 20GiB"},
             optimizer_option,
             {"prefetch-pipeline", "", "plan for caches that prefetch a batch ahead"},
             {"output,o", "PLAN", "write the plan as TOML, for --sharding"}}},
           sharding,
           import_options()},
          run_plan};
}

}  // namespace embsim::cli
