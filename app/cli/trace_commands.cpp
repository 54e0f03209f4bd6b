// The commands that make, describe and export traces.

#include "app/cli/call.h"
#include "embsim/trace_generate.h"
#include "traces/format.h"

namespace embsim::cli {
namespace {

std::filesystem::path output_of(const Call& call) {
  if (!call.has("output")) throw Error("output", "is missing", "name the file to write");
  return call.path("output");
}

TraceStats stats_of(TraceReader& trace, bool locality) {
  return trace_stats(trace, {locality, progress_meter("counting ids")});
}

ExitStatus show_stats(Call& call, TraceReader trace, bool locality = false) {
  return call.show(stats_of(trace, locality), /*passed=*/true,
                   report::assumptions_of(call.inputs(&trace)));
}

/// Copies a trace or a recording into one whole trace, in the newest version of the format.
void copy_trace(TraceReader trace, const std::filesystem::path& path, bool overwrite) {
  // After `-o day_*.h5`, the output is another day's trace, which may not be repeatable.
  const auto is_copy = [&](const std::filesystem::path& other) {
    return trace_format::output_kind().is_own(other) &&
           TraceReader(other).digest() == trace.digest();
  };
  if (!overwrite) require_replaceable(path, {"a copy of the same trace", is_copy});
  TraceWriter writer(path, trace.schema(), overwrite);
  TraceBatch batch;
  for (std::int64_t b = 0; b < trace.batches(); ++b) {
    trace.read_raw(b, batch);
    writer.append(batch);
  }
  writer.finish();
}

ExitStatus run_import(Call& call) {
  const std::filesystem::path output = output_of(call);
  if (call.files().size() == 1 && is_trace(call.files().front())) {
    copy_trace(call.open_trace(), output, call.common().overwrite);
  } else {
    call.import_files(output);
  }
  return show_stats(call, TraceReader(output));
}

ExitStatus run_generate(Call& call) {
  if (!call.files().empty())
    throw Error(call.files().front(), "is not an option", "name the trace to write with `output`");
  const std::filesystem::path output = output_of(call);
  const auto options = call.read<GenerateOptions>();
  call.warn(generate_trace(options, output).warnings);
  TraceReader trace(output);
  return call.show(stats_of(trace, /*locality=*/false), /*passed=*/true,
                   report::assumptions_of({call.given(), &trace, /*made_trace=*/true}, options));
}

ExitStatus run_stats(Call& call) { return show_stats(call, call.open_trace(), /*locality=*/true); }

ExitStatus run_export(Call& call) {
  const std::filesystem::path output = output_of(call);
  if (call.files().size() != 1)
    throw Error("TRACE", "is missing, or followed by another", "name one trace");
  TraceReader trace(call.files().front());
  call.warn(trace.warnings());
  return call.show(export_trace(trace, call.read<ExportOptions>(), output), /*passed=*/true,
                   report::assumptions_of(call.inputs(&trace)));
}

}  // namespace

std::vector<Command> trace_commands() {
  const Fields output{output_field("output", "the trace to write").called("TRACE").required()};
  const Fields exported{
      output_field(
          "output",
          "the file to write; for arrays, a.npy gives a_indices.npy, a_offsets.npy and so on")
          .required()};
  const Fields stats = sample_fields<TraceStats>();
  return {{.name = "trace import",
           .summary = "Turn text, JSON Lines, Parquet, arrays or oracleGeneral into a trace",
           .usage = "FILE... -o TRACE",
           .options = output,
           .result = stats,
           .run = run_import,
           .title = "Trace from",
           .imports = true},
          {.name = "trace generate",
           .summary = "Make a trace of uniform, Zipf, drifting or production-like ids",
           .usage = "-o TRACE",
           .options = output + sample_fields<GenerateOptions>(),
           .result = stats,
           .run = run_generate,
           .title = "Generated trace",
           .activity = "generating"},
          {.name = "trace stats",
           .summary = "Describe each table's bags, skew, reuse and working set",
           .usage = "TRACE",
           .result = stats,
           .run = run_stats,
           .title = "Trace",
           .imports = true},
          {.name = "trace export",
           .summary = "Write a trace for libCacheSim, or as NumPy arrays",
           .usage = "TRACE -o FILE",
           .options = exported + sample_fields<ExportOptions>(),
           .result = sample_fields<ExportResult>(),
           .run = run_export,
           .title = "Export of",
           .activity = "exporting"}};
}

}  // namespace embsim::cli
