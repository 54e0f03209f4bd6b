#include "app/cli/trace_input.h"

#include <algorithm>

#include "app/cli/output.h"
#include "core/names.h"
#include "embsim/trace_import.h"
#include "traces/hdf5_file.h"
#include "traces/recording/recording.h"

namespace embsim::cli {
namespace {

namespace fs = std::filesystem;

/// With `none`, it is empty.
std::string parse_separator(const std::string& option, const std::string& text,
                            bool may_be_colons) {
  if (text == "none") return "";
  if (text == "space" || text == "spaces") return " ";
  if (text == "tab" || text == "\\t") return "\t";
  if ((text.size() == 1 && text != "\"" && text != "\n" && text != "\r") ||
      (may_be_colons && text == "::"))
    return text;
  throw Error(option, in_quotes(text) + " cannot separate fields",
              "give one character, tab, space or none");
}

/// Whether the option names the first of two words.
std::optional<bool> is_first(const Arguments& arguments, const std::string& option,
                             const std::array<std::string_view, 2>& words) {
  const auto word = arguments.find(option);
  return word ? std::optional(choose(*word, words, "--" + option) == 0) : std::nullopt;
}

void read_layout(const Arguments& arguments, ImportOptions& options) {
  arguments.read("format", options.format);
  if (const auto text = arguments.find("delimiter"))
    options.delimiter = parse_separator("--delimiter", *text, true);
  if (const auto text = arguments.find("list-separator")) {
    options.list_separator = *parse_separator("--list-separator", *text, false).c_str();
  }
  options.header = is_first(arguments, "header", {"yes", "no"});
  options.quotes = is_first(arguments, "quotes", {"yes", "no"});
  arguments.read("encoding", options.encoding);
  options.day_first = is_first(arguments, "dates", {"dmy", "mdy"});
  options.features = arguments.find<int>("features");
}

void read_columns(const Arguments& arguments, ImportOptions& options) {
  options.columns = arguments.list("columns");
  arguments.read("bag-by", options.bag_by);
  arguments.read("sort-by", options.sort_by);
  for (const auto& [option, column] :
       {std::pair("label", &options.label), {"timestamp", &options.timestamp}}) {
    *column = arguments.find(option);
    if (*column == "none") *column = "";
  }
  if (!arguments.has("dense")) return;
  options.dense = arguments.list("dense");
  std::erase(*options.dense, "none");
}

}  // namespace

bool is_trace(const fs::path& path) {
  std::error_code reported_when_opened;
  return recording::is_recording(path) || path.extension() == ".h5" ||
         path.extension() == ".hdf5" ||
         (fs::is_regular_file(path, reported_when_opened) && hdf5::has_signature(path));
}

OptionGroup import_options(std::string title) {
  return {std::move(title),
          {{"columns", "A,B",
            "the columns of ids, by name, number or range as in 2-100; each\nbecomes a table"},
           {"bag-by", "COLUMN", "join consecutive rows with the same value into one sample"},
           {"sort-by", "COLUMN", "first put the rows in this column's order, stably"},
           {"batch-size", "N", "samples in a batch (default 2048)"},
           {"ids", "MODE", "how an id becomes a row: identity, modulo, dense or checked"},
           {"rows", "N", "the tables' height (default: inferred from the ids)"},
           {"dim", "D", "the tables' width (default 128)"},
           {"tables", "FILE", "TOML with each table's own settings"},
           {"label", "COLUMN", "keep it as labels, or none (default: by the format or the names)"},
           {"dense", "A,B", "likewise for dense features"},
           {"timestamp", "COLUMN", "likewise for times"},
           {"format", "NAME",
            "csv, tsv, lines, criteo, movielens, recbole, jsonl, libsvm, libffm,\nadjacency, npy, "
            "npz, oracleGeneral, parquet or torch; this and the rest\noverrule what is detected"},
           {"delimiter", "C", "between fields: a character, ::, tab, space or none"},
           {"header", "yes|no", "whether a row names the columns"},
           {"quotes", "yes|no", "whether a quotation mark may enclose a field"},
           {"encoding", "NAME", "of text without a byte order mark (default UTF-8)"},
           {"list-separator", "C", "between the ids in one cell, or none"},
           {"dates", "dmy|mdy", "how to read 1/2/2010"},
           {"features", "N", "how many features an array of offsets spans"}}};
}

void import_files(const Arguments& arguments, const fs::path& output) {
  ImportOptions options{.files = {arguments.files().begin(), arguments.files().end()},
                        .rows = arguments.find<std::int64_t>("rows"),
                        .tables_file = arguments.find("tables").value_or(""),
                        .threads = stream_options(arguments).threads,
                        .progress = progress_meter("importing"),
                        .overwrite = arguments.has("overwrite"),
                        .open_foreign = arguments.open_foreign};
  read_layout(arguments, options);
  read_columns(arguments, options);
  arguments.read("batch-size", options.batch_size);
  arguments.read("dim", options.dim);
  if (const auto mode = arguments.find("ids")) options.ids = parse_name<IdMode>(*mode, "--ids");
  const ImportResult result = import_trace(options, output);
  tell("read", result.detected);
  for (const std::string& note : result.notes) tell("note", note);
}

TraceReader open_trace(const Arguments& arguments) {
  const std::vector<std::string>& files = arguments.files();
  if (files.empty()) throw Error("TRACE", "is missing", "name a trace, or files to import");

  const fs::path first = files.front();
  if (is_trace(first)) {
    if (files.size() > 1)
      throw Error(files[1], "follows a trace",
                  "pass one trace at a time, and join an option's values with commas");
    refuse_import_options(arguments);
    TraceReader trace(first);
    warn(trace.warnings());
    return trace;
  }

  // The reader keeps the file open, so its name can go at once.
  const TemporaryFile scratch(".h5");
  import_files(arguments, scratch.path());
  return TraceReader(scratch.path());
}

void refuse_import_options(const Arguments& arguments) {
  for (const Option& option : import_options().options) {
    if (!arguments.has(option.name)) continue;
    throw Error("--" + option.name, "applies only to files that are being imported",
                "leave it out, or pass those files in place of a trace");
  }
}

}  // namespace embsim::cli
