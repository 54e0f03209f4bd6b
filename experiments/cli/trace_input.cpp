#include "experiments/cli/trace_input.h"

#include <algorithm>

#include "core/names.h"
#include "embsim/trace_import.h"
#include "experiments/cli/output.h"
#include "traces/hdf5_file.h"

namespace embsim::cli {
namespace {

namespace fs = std::filesystem;

char parse_delimiter(const std::string& text) {
  if (text == "tab" || text == "\\t") return '\t';
  if (text.size() == 1 && text != "\"" && text != "\n" && text != "\r") return text.front();
  throw Error("--delimiter", in_quotes(text) + " cannot separate fields",
              "give one character, or tab");
}

}  // namespace

OptionGroup import_options(std::string title) {
  return {std::move(title),
          {{"columns", "A,B", "the columns that hold ids; each becomes a table"},
           {"bag-by", "COLUMN", "join consecutive rows with the same value into one sample"},
           {"batch-size", "N", "samples in a batch (default 2048)"},
           {"ids", "MODE", "how an id becomes a row: identity, modulo or dense"},
           {"rows", "N", "the tables' height (default: inferred from the ids)"},
           {"dim", "D", "the tables' width (default 128)"},
           {"tables", "FILE", "TOML with each table's own settings"},
           {"delimiter", "C", "between fields (default: found in the header)"}}};
}

void import_files(const Arguments& arguments, const fs::path& output) {
  ImportOptions options{.files = {arguments.files().begin(), arguments.files().end()},
                        .columns = arguments.list("columns"),
                        .rows = arguments.find<std::int64_t>("rows"),
                        .tables_file = arguments.find("tables").value_or(""),
                        .progress = progress_meter("importing")};
  arguments.read("bag-by", options.bag_by);
  arguments.read("batch-size", options.batch_size);
  arguments.read("dim", options.dim);
  if (const auto mode = arguments.find("ids")) options.ids = parse_name<IdMode>(*mode, "--ids");
  if (const auto text = arguments.find("delimiter")) options.delimiter = parse_delimiter(*text);
  for (const std::string& note : import_trace(options, output).notes) tell("note", note);
}

TraceReader open_trace(const Arguments& arguments) {
  const std::vector<std::string>& files = arguments.files();
  if (files.empty()) throw Error("TRACE", "is missing", "name a trace, or text files to import");

  const fs::path first = files.front();
  if (hdf5::has_signature(first) || first.extension() == ".h5" || first.extension() == ".hdf5") {
    if (files.size() > 1)
      throw Error(files[1], "follows a trace",
                  "pass one trace at a time, and join an option's values with commas");
    refuse_import_options(arguments);
    return TraceReader(first);
  }

  // The reader keeps the file open, so its name can go at once.
  const TemporaryFile scratch(".h5");
  import_files(arguments, scratch.path());
  return TraceReader(scratch.path());
}

void refuse_import_options(const Arguments& arguments) {
  for (const Option& option : import_options().options) {
    if (!arguments.has(option.name)) continue;
    throw Error("--" + option.name, "applies only to text files that are being imported",
                "leave it out, or pass the text files in place of a trace");
  }
}

}  // namespace embsim::cli
