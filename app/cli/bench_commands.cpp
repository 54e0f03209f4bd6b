#include <iostream>

#include "app/cli/call.h"
#include "app/cli/command_line.h"
#include "experiments/benchmarks/compare.h"
#include "experiments/benchmarks/suite.h"

namespace embsim::cli {
namespace {

std::string filter_of(const Call& call) {
  return call.has("filter") ? call.given()["filter"].text() : ".";
}

BenchComparison compare_files(const Call& call, const CompareOptions& options) {
  for (const char* option : {"trace", "batches", "shape", "backend", "rounds", "threads"}) {
    if (!call.has(option)) continue;
    throw Error(option, "applies only to programs, which are yet to be timed",
                "leave it out, or give it to the runs of bench that make the files");
  }
  const auto matches = name_filter(filter_of(call));
  const auto read = [&](const std::string& path) {
    StoredResult result = read_stored_result(path);
    std::erase_if(result.timings, [&](const StoredTiming& one) { return !matches(one.name); });
    if (!result.timings.empty()) return result;
    throw Error("filter",
                fmt::format("{} matches nothing in {}", in_quotes(filter_of(call)), path));
  };
  const StoredResult before = read(call.files()[0]);
  return compare_results(before, read(call.files()[1]), options);
}

BenchComparison compare_programs(const Call& call, const CompareOptions& options) {
  std::vector<std::string> words;
  if (call.has("trace")) words.push_back(std::filesystem::absolute(call.path("trace")));
  for (const std::string_view option : {"batches", "shape", "backend", "threads", "seed"}) {
    for (const Value& value : call.given().items_of(option))
      words.push_back(flag_of(option) + "=" + value.spelling());
  }
  const std::string filter = filter_of(call);
  const BuildUnderTest before = build_under_test(call.files()[0], words, filter);
  return compare_builds(before, build_under_test(call.files()[1], words, filter), options);
}

ExitStatus run_compare(Call& call) {
  constexpr const char* kPassTwo =
      "pass two JSON files from `embsim bench` or Google Benchmark, or two builds of embsim";
  const std::vector<std::string>& files = call.files();
  if (files.size() != 2)
    throw Error("bench compare", fmt::format("needs 2 files, not {}", files.size()), kPassTwo);
  const bool programs = is_program(files[0]);
  if (programs != is_program(files[1]))
    throw Error(files[programs ? 0 : 1], "is a program, but the other is not", kPassTwo);
  const auto options = call.read<CompareOptions>();
  const BenchComparison comparison = (programs ? compare_programs : compare_files)(call, options);
  call.show_job(comparison, options, /*trace=*/nullptr);
  return comparison.passed() ? kDone : comparison.regressed() ? kCheckFailed : kUnclear;
}

}  // namespace

ExitStatus run_bench(const UserKernel* kernel, Call& call) {
  auto options = call.read<BenchOptions>();
  options.kernel = kernel;
  std::optional<TraceReader> trace = call.open_any_trace();
  if (trace) options.trace = &*trace;
  if (call.has("list")) {
    std::vector<std::string> notes;
    std::vector<std::string> names;
    for (const Benchmark& one : list_benchmarks(options, notes)) names.push_back(one.name);
    print(call.common().json ? dump(Value::of(Fields{{"names", names, ""}}))
                             : joined(names, "\n") + "\n");
  } else if (call.has("turns")) {
    const auto turn = prepare_turns(options);
    for (std::string line; std::getline(std::cin, line);) print(fmt::format("{}\n", turn()));
  } else {
    call.show_job(bench(options), options, options.trace);
  }
  return kDone;
}

std::vector<Command> bench_commands() {
  const Fields options = sample_fields<BenchOptions>();
  const Fields modes{
      {"list", false, "print the names, and time nothing"},
      {"turns", false, "for `embsim bench compare`: answer each line of input with a time"}};
  const Fields trace{
      {"trace", std::filesystem::path(), "time this trace in place of the built-in shapes"}};
  return {{.name = "bench",
           .summary = "Time every operator, replay and import on this machine",
           .usage = "[TRACE]",
           .options = options + modes,
           .result = sample_fields<BenchResult>(),
           .run = std::bind_front(run_bench, nullptr),
           .title = "Benchmarks",
           .activity = "timing",
           .imports = true},
          {.name = "bench compare",
           .summary = "Say what changed in speed between two files of results, or two builds",
           .usage = "BEFORE AFTER",
           .options = sample_fields<CompareOptions>() + only(options, {"filter"}) +
                      in_group("Options for two builds, which are timed in turn",
                               without(options, {"filter", "rounds"}) + trace),
           .result = sample_fields<BenchComparison>(),
           .run = run_compare,
           .title = "Speed of",
           .activity = "comparing"}};
}

}  // namespace embsim::cli
