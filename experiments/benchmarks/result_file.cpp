#include "experiments/benchmarks/bench.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "experiments/benchmarks/statistics.h"

// Users keep these files and programs read them: add keys, but do not rename or remove one.

namespace embsim {
namespace {

constexpr int kVersion = 1;
constexpr const char* kVersionKey = "embsim_bench_format";
constexpr Bounds kLikely{1e-30, 1e30};

BenchResult read_result(const Value& root) {
  const Value context = root["context"];
  if (const int version = context[kVersionKey].as<int>(); version != kVersion) {
    throw context[kVersionKey].error(
        fmt::format("is {}, but this embsim reads {}", version, kVersion),
        "compare with a newer embsim");
  }
  BenchResult result{
      .machine = {{"cpu", context["cpu"].text(), ""}, {"gpu", context["gpu"].text(), ""}},
      .threads = context["threads"].as<int>({1}),
      .input = context["input"].text(),
      .limits = context["limits"].as<Limits>(kLikely)};
  const auto has_no_rate = [](const auto& limit) { return limit.second.empty(); };
  if (result.limits.empty() || std::ranges::any_of(result.limits, has_no_rate))
    throw context["limits"].error("is not an object with lists of rates");
  for (const Value& run : root["benchmarks"].items()) {
    if (run["run_type"].text() == "aggregate") continue;
    if (run["time_unit"].text() != "us") throw run["time_unit"].error(R"(is not "us")");
    const std::string name = run["name"].text();
    auto timing = std::ranges::find(result.timings, name, &Timing::name);
    if (timing == result.timings.end()) timing = result.timings.insert(timing, {name});
    timing->seconds.push_back(run["real_time"].as<double>(kLikely) / 1e6);
  }
  if (result.timings.empty()) throw root["benchmarks"].error("holds no round");
  return result;
}

/// One round of a benchmark, or the median of all its rounds.
struct Run {
  Timing timing{};
  std::optional<std::size_t> round{};
  double seconds = 1;
  std::optional<double> share_of_limit{};
};

Fields run_fields(const Run& run, std::size_t /*number*/) {
  const auto& [timing, round, seconds, share] = run;
  const bool is_round = round.has_value();
  return {
      {"name", timing.name + (is_round ? "" : "_median"),
       "the benchmark, with _median for its median"},
      {"run_name", timing.name, "the benchmark"},
      {"repetitions", timing.seconds.size(), "its rounds"},
      {"run_type", std::string(is_round ? "iteration" : "aggregate"),
       "iteration for a round, or aggregate"},
      Field("repetition_index", round, "the round's number").when(is_round),
      Field("iterations", round ? timing.calls[*round] : 0, "the round's calls").when(is_round),
      Field("aggregate_name", std::string("median"), "median").when(!is_round),
      {"backend", timing.backend, "where it ran"},
      {"real_time", seconds * 1e6, "a call's time"},
      {"time_unit", std::string("us"), "us"},
      {"items_per_second", timing.lookups / seconds, "its lookups a second"},
      {"bytes_per_second", timing.bytes / seconds, "the bytes that it must move, a second"},
      {"gigabytes_per_second", timing.bytes / seconds / 1e9, "the GB that it must move, a second"},
      {"share_of_limit", share, "that rate over the memory's own"}};
}

}  // namespace

BenchResult parse_bench_result(const std::string& text, const std::string& place) {
  constexpr const char* kRemake = "make the file with `embsim bench --json`";
  const Value root(Value::parse_json(text, {place, kRemake}).json(), {"", kRemake});
  try {
    return read_result(root);
  } catch (const Error& error) {
    throw error.within(place);
  }
}

Fields fields_of(const BenchResult& result) {
  const Fields work{
      {"threads", result.threads, ""}, {"input", result.input, ""}, {"limits", result.limits, ""}};
  const Fields context = Fields{{kVersionKey, kVersion, ""}} + result.machine + work;
  std::vector<Run> runs;
  for (const Timing& timing : result.timings) {
    const auto add = [&](std::optional<std::size_t> round, double seconds) {
      runs.push_back({timing, round, seconds, result.share_of_limit(timing, seconds)});
    };
    for (std::size_t round = 0; round < timing.seconds.size(); ++round)
      add(round, timing.seconds[round]);
    add(std::nullopt, quantile(timing.seconds, 0.5));
  }
  return {{"context", Value::of(context), "the machine, its limits in each round, and the input"},
          Field::each("benchmarks", runs, run_fields,
                      "each round of each benchmark, and their medians"),
          notes_field(result.notes)};
}

}  // namespace embsim
