#include "embsim/replay.h"
#include "experiments/cli/command.h"
#include "experiments/cli/output.h"
#include "experiments/cli/trace_input.h"

namespace embsim::cli {
namespace {

ExitStatus run(const Arguments& arguments) {
  Output output(arguments, "Replay of " + joined(arguments.files()));
  ReplayOptions options{.load_factors = arguments.list<double>("load-factor"),
                        .cache_rows = arguments.list<std::int64_t>("cache-rows"),
                        .stream = stream_options(arguments),
                        .progress = progress_meter("replaying")};
  if (arguments.has("policy")) options.policies = arguments.list("policy");
  arguments.read("prefetch-depth", options.prefetch_depth);
  arguments.read("passes", options.multipass.num_passes);
  arguments.read("min-pass-size", options.multipass.min_splitable_pass_size);
  arguments.read("backend", options.backend);

  TraceReader trace = open_trace(arguments);
  const ReplayResult result = replay(trace, options);
  for (const std::string& warning : result.warnings) tell("warning", warning);
  output.show(result);
  return kDone;
}

}  // namespace

Command replay_command() {
  return {"replay",
          "Run a trace through FBGEMM's caches, and count their hits and misses",
          "TRACE [--load-factor F,G | --cache-rows N,M]",
          {{"Options",
            {{"policy", "A,B", "from fbgemm-lru (default), fbgemm-lfu, fbgemm-direct"},
             {"load-factor", "F,G", "cache sizes as shares of the cached rows (default 0.2)"},
             {"cache-rows", "N,M", "cache sizes in rows, rounded up to whole sets"},
             {"prefetch-depth", "N", "for LRU: lock the lines of the N batches before (default 0)"},
             {"passes", "N", "for LRU: prefetch each batch in up to N passes (default 1)"},
             {"min-pass-size", "N", "the fewest ids in a pass (default 6291456, as in FBGEMM)"},
             {"backend", "NAME", "plain, simd (default), cuda or emulated"}}},
           import_options()},
          run};
}

}  // namespace embsim::cli
