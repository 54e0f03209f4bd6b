#include "app/cli/command.h"
#include "app/cli/output.h"
#include "app/cli/trace_input.h"
#include "core/names.h"
#include "embsim/trace_generate.h"
#include "traces/format.h"

namespace embsim::cli {
namespace {

Option output_option() { return {"output,o", "TRACE", "the trace to write"}; }

std::string output_path(const Arguments& arguments) {
  const auto path = arguments.find("output");
  if (!path) throw Error("--output", "is missing", "name the trace to write, as in -o trace.h5");
  return *path;
}

ExitStatus show_stats(TraceReader trace, Output& output, bool locality = false) {
  output.show(trace_stats(trace, {locality, progress_meter("counting ids")}));
  return kDone;
}

/// The copy has the newest version of the format, and is whole even if the source is a recording.
void copy_trace(TraceReader trace, const std::string& path, bool overwrite) {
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

ExitStatus run_import(const Arguments& arguments) {
  const std::string path = output_path(arguments);
  Output output(arguments, "Trace " + path);
  if (arguments.files().size() == 1 && is_trace(arguments.files().front())) {
    copy_trace(open_trace(arguments), path, arguments.has("overwrite"));
  } else {
    import_files(arguments, path);
  }
  return show_stats(TraceReader(path), output);
}

ExitStatus run_generate(const Arguments& arguments) {
  if (!arguments.files().empty()) {
    throw Error(arguments.files().front(), "is not an option", "name the trace to write with -o");
  }
  const std::string path = output_path(arguments);
  Output output(arguments, "Trace " + path);
  GenerateOptions options{.tables = arguments.find<int>("tables"),
                          .rows = arguments.find<std::int64_t>("rows"),
                          .pooling = arguments.find<std::int64_t>("pooling"),
                          .weighted = arguments.has("weighted"),
                          .seed = stream_options(arguments).seed,
                          .progress = progress_meter("generating"),
                          .overwrite = arguments.has("overwrite")};
  arguments.read("preset", options.preset);
  arguments.read("dim", options.dim);
  arguments.read("batch-size", options.batch_size);
  arguments.read("batches", options.batches);
  arguments.read("zipf", options.zipf);
  arguments.read("drift", options.drift);
  arguments.read("new-ids", options.new_ids);
  arguments.read("vbe-ranks", options.vbe_ranks);
  if (const auto name = arguments.find("dtype"))
    options.dtype = parse_float_dtype(*name, "--dtype");
  warn(generate_trace(options, path).warnings);
  return show_stats(TraceReader(path), output);
}

ExitStatus run_stats(const Arguments& arguments) {
  Output output(arguments, "Trace " + joined(arguments.files()));
  return show_stats(open_trace(arguments), output, /*locality=*/true);
}

ExitStatus run_export(const Arguments& arguments) {
  const auto path = arguments.find("output");
  if (!path)
    throw Error("--output", "is missing", "name the file to write, as in -o trace.oracleGeneral");
  Output output(arguments, "Export of " + joined(arguments.files()));
  if (arguments.files().size() != 1)
    throw Error("TRACE", "is missing, or followed by another", "name one trace");
  TraceReader trace(arguments.files().front());
  warn(trace.warnings());
  output.show(export_trace(trace,
                           {arguments.find("format").value_or(""), progress_meter("exporting"),
                            arguments.has("overwrite")},
                           *path));
  return kDone;
}

}  // namespace

Command trace_import_command() {
  OptionGroup options = import_options("Options");
  options.options.insert(options.options.begin(), output_option());
  return {"trace import",
          "Turn text, JSON Lines, Parquet, arrays or oracleGeneral into a trace",
          "FILE... -o TRACE",
          {options},
          run_import};
}

Command trace_generate_command() {
  return {"trace generate",
          "Make a trace of uniform, Zipf, drifting or production-like ids",
          "-o TRACE",
          {{"Options",
            {output_option(),
             {"preset", "NAME",
              "mlperf-dlrm-v2 for its tables; meta-2021 or meta-2022 for their reuse"},
             {"tables", "T", "how many tables (default 8)"},
             {"rows", "N", "their height (default 1000000); for MLPerf, a cap on it"},
             {"pooling", "L", "ids in each bag (default 20)"},
             {"dim", "D", "the tables' width (default 128)"},
             {"dtype", "TYPE", "fp32 (default), fp16 or bf16"},
             {"batch-size", "B", "samples in a batch (default 2048)"},
             {"batches", "N", "how many batches (default 10)"},
             {"zipf", "S", "the exponent of the ids' popularity (default 0: uniform)"},
             {"drift", "SHARE", "of the ids that change their popularity in each batch"},
             {"new-ids", "SHARE", "of the ids that give way to unseen ones in each batch"},
             {"vbe-ranks", "R", "vary each feature's batch size on each of R ranks"},
             {"weighted", "", "add per-sample weights"}}}},
          run_generate};
}

Command trace_export_command() {
  return {"trace export",
          "Write a trace for libCacheSim, or as NumPy arrays",
          "TRACE -o FILE",
          {{"Options",
            {{"output,o", "FILE", "for arrays, a.npy gives a_indices.npy, a_offsets.npy and so on"},
             {"format", "NAME", "oracleGeneral or npy (default: the one in the file's name)"}}}},
          run_export};
}

Command trace_stats_command() {
  return {"trace stats",
          "Describe each table's bags, skew, reuse and working set",
          "TRACE",
          {import_options()},
          run_stats};
}

}  // namespace embsim::cli
