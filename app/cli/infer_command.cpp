#include "app/cli/command.h"
#include "app/cli/output.h"
#include "app/cli/trace_input.h"
#include "embsim/mpi.h"

namespace embsim::cli {
namespace {

std::optional<RowFormat> format_of(const Arguments& arguments) {
  constexpr auto kBits = std::to_array<std::string_view>({"2", "4", "8", "16", "32"});
  RowFormat format{2 << choose(arguments.find("bits").value_or("8"), kBits, "--bits")};
  if (format.bits > 8 && arguments.has("layout"))
    throw Error("--layout", "is for rows of 8 bits or fewer", "leave it out");
  arguments.read("layout", format.layout);
  return format.bits == 32 ? std::nullopt : std::optional(format);
}

ExitStatus run_infer(const Arguments& arguments) {
  if (arguments.files().size() < 2)
    throw Error("embsim infer", "needs a checkpoint and a trace",
                "write it as in `embsim infer model.h5 trace.h5`");
  Output output(arguments, "Inference from " + arguments.files().front());
  InferOptions options{.format = format_of(arguments),
                       .stream = stream_options(arguments),
                       .progress = progress_meter("serving")};
  options.shards = world().ranks();
  arguments.read("shards", options.shards);
  arguments.read("first-batch", options.first_batch);
  arguments.read("batches", options.batches);
  arguments.read("backend", options.backend);

  const Checkpoint checkpoint(arguments.files().front());
  TraceReader trace = open_trace(arguments.after_first_file());
  const InferResult result = infer(checkpoint, trace, options, world());
  warn(result.warnings);
  output.show(result);
  return kDone;
}

}  // namespace

Command infer_command() {
  return {
      "infer",
      "Serve a trace from a quantised, sharded checkpoint, and measure the error",
      "CHECKPOINT TRACE [--bits N] [--shards N]",
      {{"Options",
        {{"bits", "N", "8 (default), 4, 2, 16 for fp16, or 32 to leave rows as they are"},
         {"layout", "NAME", "where scale and bias go: tbe (default) or fused"},
         {"shards", "N", "split each table by rows (default 1; under mpirun, one for each rank)"},
         {"first-batch", "N", "start here (default 0)"},
         {"batches", "N", "serve so many (default: all the rest)"},
         {"backend", "NAME", "plain, simd (default), cuda or emulated"}}},
       import_options()},
      run_infer,
      /*uses_ranks=*/true};
}

}  // namespace embsim::cli
