#include <iostream>
#include <nlohmann/json.hpp>

#include "app/cli/command.h"
#include "app/cli/output.h"
#include "app/cli/trace_input.h"
#include "experiments/benchmarks/program.h"
#include "experiments/benchmarks/result_file.h"
#include "experiments/benchmarks/suite.h"

namespace embsim::cli {
namespace {

const Option filter_option{"filter", "REGEX", "only the benchmarks whose names match"};
const Option backend_option{"backend", "A,B",
                            "from plain, simd, cuda, emulated (default: all that can run)"};
const Option batches_option{"batches", "N", "use the trace's first N batches (default 16)"};

void print_names(const BenchOptions& options, bool json) {
  std::vector<std::string> notes;
  std::vector<std::string> names;
  for (const Benchmark& one : list_benchmarks(options, notes)) names.push_back(one.name);
  print((json ? nlohmann::json{{"names", names}}.dump(2) : joined(names, "\n")) + "\n");
}

ExitStatus run_bench(const Arguments& arguments) {
  Output output(arguments, "Benchmarks");
  BenchOptions options{.batches = arguments.find<std::int64_t>("batches"),
                       .backends = arguments.list("backend"),
                       .stream = stream_options(arguments),
                       .progress = progress_meter("timing")};
  arguments.read("filter", options.filter);
  arguments.read("rounds", options.rounds);
  std::optional<TraceReader> trace;
  if (arguments.files().empty()) {
    refuse_import_options(arguments);
  } else {
    options.trace = &trace.emplace(open_trace(arguments));
  }
  if (arguments.has("list")) {
    print_names(options, arguments.has("json"));
  } else if (arguments.has("turns")) {
    const auto turn = prepare_turns(options);
    for (std::string line; std::getline(std::cin, line);) print(fmt::format("{}\n", turn()));
  } else {
    output.show(bench(options));
  }
  return kDone;
}

BenchComparison compare_files(const Arguments& arguments, const CompareOptions& options) {
  for (const char* option : {"trace", "batches", "backend", "filter", "rounds", "threads"}) {
    if (!arguments.has(option)) continue;
    throw Error(fmt::format("--{}", option), "applies only to programs, which are yet to be timed",
                "leave it out, or give it to the runs of bench that make the files");
  }
  const auto read = [](const std::string& path) {
    return parse_bench_result(read_file(path), path);
  };
  const BenchResult before = read(arguments.files()[0]);
  return compare_results(before, read(arguments.files()[1]), options);
}

BenchComparison compare_programs(const Arguments& arguments, const CompareOptions& options) {
  std::vector<std::string> words;
  if (const auto trace = arguments.find("trace"))
    words.push_back(std::filesystem::absolute(*trace));
  for (const char* option : {"batches", "backend", "threads", "seed"}) {
    for (const std::string& value : arguments.all(option))
      words.push_back(fmt::format("--{}={}", option, value));
  }
  const std::string filter = arguments.find("filter").value_or(".");
  const BuildUnderTest before = build_under_test(arguments.files()[0], words, filter);
  return compare_builds(before, build_under_test(arguments.files()[1], words, filter), options);
}

ExitStatus run_compare(const Arguments& arguments) {
  Output output(arguments, "Speed of " + joined(arguments.files(), " and "));
  const std::vector<std::string>& files = arguments.files();
  constexpr const char* kPassTwo =
      "pass two files from `embsim bench --json`, or two builds of embsim";
  if (files.size() != 2) {
    throw Error("bench compare", fmt::format("needs 2 files, not {}", files.size()), kPassTwo);
  }
  const bool programs = is_program(files[0]);
  if (programs != is_program(files[1])) {
    throw Error(files[programs ? 0 : 1], "is a program, but the other is not", kPassTwo);
  }
  CompareOptions options{.progress = progress_meter("comparing")};
  arguments.read("threshold", options.threshold);
  arguments.read("rounds", options.most_rounds);
  const BenchComparison comparison =
      (programs ? compare_programs : compare_files)(arguments, options);
  output.show(comparison);
  return comparison.count(Change::Verdict::slower) == 0 ? kDone : kCheckFailed;
}

}  // namespace

Command bench_command() {
  return {"bench",
          "Time every operator, replay and import against this machine's limit",
          "[TRACE]",
          {{"Options",
            {filter_option,
             backend_option,
             {"list", "", "print the names, and time nothing"},
             {"rounds", "N", "how often each is set up and timed (default 7)"},
             batches_option,
             {"turns", "", "for `bench compare`: answer each line of input with a time"}}},
           import_options()},
          run_bench};
}

Command bench_compare_command() {
  return {"bench compare",
          "Say what changed in speed between two results of bench, or two builds",
          "BEFORE AFTER",
          {{"Options", {{"threshold", "SHARE", "the least change that counts (default 0.05)"}}},
           {"Options for two builds, which are timed in turn",
            {filter_option,
             backend_option,
             {"rounds", "N", "the most rounds of one benchmark (default 30)"},
             {"trace", "FILE", "time this trace in place of the built-in shapes"},
             batches_option}}},
          run_compare};
}

}  // namespace embsim::cli
