#include "app/cli/command.h"
#include "app/cli/output.h"
#include "app/cli/trace_input.h"
#include "embsim/check.h"

namespace embsim::cli {
namespace {

ExitStatus run(const Arguments& arguments) {
  Output output(arguments, "Operators against fp64");
  const std::vector<std::string> cases = arguments.all("case");
  CheckOptions options{.batches = arguments.find<std::int64_t>("batches"),
                       .cases = {cases.begin(), cases.end()},
                       .shapes = arguments.has("shapes"),
                       .backends = arguments.list("backend"),
                       .stream = stream_options(arguments),
                       .failures_folder = arguments.find("output").value_or("embsim-failures"),
                       .progress = progress_meter("checking")};
  std::optional<TraceReader> trace;
  if (arguments.files().empty()) {
    refuse_import_options(arguments);
  } else if (arguments.files().front().ends_with(".json")) {
    throw Error(arguments.files().front(), "is not a trace",
                "if it is a case, put --case before it");
  } else {
    options.trace = &trace.emplace(open_trace(arguments));
  }

  const CheckResult result = check(options);
  warn(result.warnings);
  output.show(result);
  return result.passed() ? kDone : kCheckFailed;
}

}  // namespace

Command check_command() {
  return {"check",
          "Hold every operator on every backend against an fp64 oracle",
          "[TRACE] [--case FILE...]",
          {{"Options",
            {{"case", "FILE...", "inputs, and perhaps your own kernel's outputs, as JSON"},
             {"shapes", "", "use seeded awkward shapes (the default without a trace or case)"},
             {"batches", "N", "use only the trace's first N batches"},
             {"output,o", "DIR", "where failures go as shrunk cases (default embsim-failures)"},
             {"backend", "A,B", "from plain, simd, cuda, emulated (default: all that can run)"}}},
           import_options()},
          run};
}

}  // namespace embsim::cli
