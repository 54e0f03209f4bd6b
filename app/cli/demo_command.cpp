#include "app/cli/command.h"
#include "app/cli/output.h"
#include "experiments/demo.h"

namespace embsim::cli {
namespace {

ExitStatus run(const Arguments& arguments) {
  if (!arguments.files().empty()) {
    throw Error(arguments.files().front(), "is not an option", "name the folder to write with -o");
  }
  const std::filesystem::path folder = arguments.find("output").value_or("embsim-demo");
  std::error_code problem;
  std::filesystem::create_directories(folder, problem);
  if (problem) throw Error(folder.string(), problem.message(), "choose another folder with -o");

  Output output(arguments, "embsim demo", folder / "report.html");
  DemoOptions options{.trace = folder / "trace.h5",
                      .stream = stream_options(arguments),
                      .progress = progress_meter("demo"),
                      .overwrite = arguments.has("overwrite")};
  arguments.read("backend", options.backend);
  const DemoResult result = demo(options);
  output.show(result);
  return result.check.passed() ? kDone : kCheckFailed;
}

}  // namespace

Command demo_command() {
  return {"demo",
          "Generate a trace, check the kernels, replay it, and write a report",
          "[-o DIR]",
          {{"Options",
            {{"output,o", "DIR", "where trace.h5 and report.html go (default embsim-demo)"},
             {"backend", "NAME", "for the replay: plain, simd (default), cuda or emulated"}}}},
          run};
}

}  // namespace embsim::cli
