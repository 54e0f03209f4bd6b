#include "experiments/benchmarks/bench.h"

#include "experiments/benchmarks/statistics.h"

// Users keep these files and programs read them: add keys, but do not rename or remove one.

namespace embsim {
namespace {

/// One round of a benchmark, or the median of all its rounds.
struct Run {
  Timing timing{};
  std::optional<std::size_t> round{};
  double seconds = 1;
  double cpu_seconds = 1;
  std::optional<double> share_of_limit{};
  std::optional<double> ratio_to_ours{};
};

Fields run_fields(const Run& run, std::size_t /*number*/) {
  const auto& [timing, round, seconds, cpu_seconds, share, ratio] = run;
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
      {"backend", timing.backend, "where it ran, or kernel for one of yours"},
      {"real_time", seconds * 1e6, "a call's time"},
      {"cpu_time", cpu_seconds * 1e6, "the calling thread's CPU time in a call"},
      {"time_unit", std::string("us"), "us"},
      {"items_per_second", timing.lookups / seconds, "its lookups a second"},
      {"bytes_per_second", timing.bytes / seconds, "the bytes that it must move, a second"},
      {"gigabytes_per_second", timing.bytes / seconds / 1e9, "the GB that it must move, a second"},
      {"share_of_limit", share, "that rate over the memory's own"},
      Field("time_over_embsim", ratio, "for a kernel of yours, its time over that of embsim's")
          .when(ratio.has_value())};
}

}  // namespace

Fields fields_of(const BenchResult& result) {
  const Fields work{
      {"threads", result.threads, ""}, {"input", result.input, ""}, {"limits", result.limits, ""}};
  const Fields context = Fields{{kBenchFormatKey, kBenchFormat, ""}} + result.machine + work;
  std::vector<Run> runs;
  for (const Timing& timing : result.timings) {
    const std::vector<double> ratios = result.ratios_to_ours(timing);
    const auto add = [&](std::optional<std::size_t> round) {
      const auto of = [&](const std::vector<double>& by_round) {
        return round ? by_round[*round] : quantile(by_round, 0.5);
      };
      const double seconds = of(timing.seconds);
      runs.push_back({timing, round, seconds, of(timing.cpu_seconds),
                      result.share_of_limit(timing, seconds),
                      ratios.empty() ? std::nullopt : std::optional(of(ratios))});
    };
    for (std::size_t round = 0; round < timing.seconds.size(); ++round) add(round);
    add(std::nullopt);
  }
  return {{"context", Value::of(context), "the machine, its limits in each round, and the input"},
          Field::each("benchmarks", runs, run_fields,
                      "each round of each benchmark, and their medians"),
          notes_field(result.notes)};
}

}  // namespace embsim
