#include "experiments/benchmarks/bench.h"

#include <benchmark/benchmark.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <ctime>
#include <memory>

#include "core/base/text.h"
#include "embsim/backends.h"
#include "embsim/error.h"
#include "experiments/benchmarks/statistics.h"
#include "experiments/benchmarks/user_kernel.h"
#include "experiments/shared_fields.h"
#include "reference/host_backend.h"

namespace embsim {
namespace {

/// What a benchmark gets in a round, unless that is too short for the fewest calls.
constexpr double kSeconds = 0.1;
constexpr double kFewestCalls = 5;
constexpr int kMostCalls = 400;
/// Drawing a call's fresh ids can take far longer than the call.
constexpr int kMostFreshCalls = 24;

constexpr int kFewestRounds = 7;
constexpr int kMostRounds = 30;
/// Two runs whose intervals reach only this far seldom leave the default threshold unclear.
constexpr double kPrecision = 0.015;
/// A benchmark that has taken this long, with its set-up, stops once it has the fewest rounds.
constexpr std::chrono::seconds kMostTime{15};

/// Prints nothing, since the benchmark's body keeps the times.
class SilentReporter final : public benchmark::BenchmarkReporter {
 public:
  bool ReportContext(const Context& /*context*/) override { return true; }
  void ReportRuns(const std::vector<Run>& /*runs*/) override {}
};

double thread_cpu_seconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) / 1e9;
}

/// The times of some calls, by the clock and in the calling thread's CPU time.
struct Calls {
  std::vector<double> seconds{};
  std::vector<double> cpu_seconds{};
};

/// A benchmark that has been set up.
class Prepared {
 public:
  Prepared(const Benchmark& benchmark, const StreamOptions& options)
      : stream_(find_backend(benchmark.backend).make_stream(options)),
        workload_(benchmark.prepare(*stream_)),
        host_(find_backend("simd").make_stream({options.threads})) {
    for (int call = 0; call < workload_.warm_up_calls; ++call) workload_.call();
    stream_->synchronize();
  }

  const Workload& workload() const { return workload_; }
  int most_calls() const { return workload_.refresh ? kMostFreshCalls : kMostCalls; }

  /// Times a call, adds it to `calls`, and gives its seconds.
  double time_call(Calls& calls) const {
    if (workload_.refresh) workload_.refresh();
    const auto cycle = [&] {
      for (int call = 0; call < workload_.cycle; ++call) workload_.call();
    };
    const double cpu_start = thread_cpu_seconds();
    const double seconds = (workload_.has_own_stream ? host_ : stream_)->time(cycle);
    calls.cpu_seconds.push_back((thread_cpu_seconds() - cpu_start) / workload_.cycle);
    return calls.seconds.emplace_back(seconds / workload_.cycle);
  }

  /// Adds calls until they have taken this long together, or are `most_calls`.
  void time_calls(double seconds, Calls& calls) const {
    for (int call = 0; call < most_calls() && seconds > 0; ++call)
      seconds -= time_call(calls) * workload_.cycle;
  }

  /// The least seconds among those of `time_calls`.
  double fastest_within(double seconds) const {
    Calls calls;
    time_calls(seconds, calls);
    return std::ranges::min(calls.seconds);
  }

 private:
  std::unique_ptr<Stream> stream_;
  Workload workload_;
  std::unique_ptr<Stream> host_;
};

void bind_to_first_core() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) != 0) return;
  int first = 0;
  while (!CPU_ISSET(first, &cores)) ++first;
  CPU_ZERO(&cores);
  CPU_SET(first, &cores);
  sched_setaffinity(0, sizeof(cores), &cores);  // Without it, the intervals are only wider.
}

/// Other programs only ever add to a call's time, so the faster calls say more of the code.
void add_round(const Calls& calls, const Workload& workload, Timing& timing) {
  timing.lookups = workload.lookups;
  timing.bytes = workload.bytes;
  timing.seconds.push_back(quantile(calls.seconds, 0.25));
  timing.cpu_seconds.push_back(quantile(calls.cpu_seconds, 0.25));
  timing.calls.push_back(std::ssize(calls.seconds));
}

void time_round(const Prepared& prepared, Timing& timing) {
  const double fastest = prepared.fastest_within(kSeconds / 2);
  const auto calls = static_cast<int>(std::clamp<double>(
      kSeconds / fastest / prepared.workload().cycle, kFewestCalls, prepared.most_calls()));

  benchmark::ClearRegisteredBenchmarks();
  Calls timed;
  const auto body = [&](benchmark::State& state) {
    while (state.KeepRunning()) state.SetIterationTime(prepared.time_call(timed));
  };
  benchmark::RegisterBenchmark(timing.name.c_str(), body)
      ->UseManualTime()
      ->Unit(benchmark::kSecond)
      ->Iterations(1)
      ->Repetitions(calls);
  SilentReporter reporter;
  benchmark::RunSpecifiedBenchmarks(&reporter, ".");
  if (std::ssize(timed.seconds) < calls) {
    throw Error(timing.name, "Google Benchmark did not time it", "unset any BENCHMARK_ variables");
  }
  add_round(timed, prepared.workload(), timing);
}

/// The two take turns, so that both meet the same noise.
void time_round(const KernelPair& pair, const StreamOptions& options, Timing& of_ours,
                Timing& of_kernel) {
  constexpr int kTurns = 6;
  const std::array<Prepared, 2> sides{{{pair.kernel, options}, {pair.ours, options}}};
  for (const Prepared& side : sides) side.fastest_within(kSeconds / 2);
  std::array<Calls, 2> calls;
  for (int turn = 0; turn < kTurns; ++turn) {
    // Each leads every other time, so that a steady drift cancels.
    for (const int side : {turn % 2, 1 - turn % 2})
      sides[side].time_calls(kSeconds / 4, calls[side]);
  }
  add_round(calls[0], sides[1].workload(), of_kernel);
  add_round(calls[1], sides[1].workload(), of_ours);
}

/// What adds a round to one timing, or to those of a pair.
struct Step {
  std::function<void()> time_round;
  std::vector<std::size_t> timings;  ///< Their places in the result.
  std::chrono::duration<double> spent{};
};

bool is_done(const Step& step, const std::vector<Timing>& timings, const BenchOptions& options) {
  const std::int64_t rounds = std::ssize(timings[step.timings.front()].seconds);
  if (options.rounds) return rounds >= *options.rounds;
  if (rounds >= kFewestRounds && step.spent > kMostTime) return true;
  return std::ranges::none_of(
      step.timings, [&](std::size_t at) { return needs_more_rounds(timings[at].seconds); });
}

/// The limits are measured on 1 GiB, but on no more than the tables of a given shape take. So a
/// shape that was chosen for a small machine runs there.
std::int64_t limit_bytes(const BenchOptions& options) {
  constexpr std::int64_t kLeast = 1 << 20;
  constexpr std::int64_t kMost = 1 << 30;
  if (options.shape.empty()) return kMost;
  const WorkloadShape shape = read_shape(options.shape);
  return std::clamp(shape.tables * shape.rows * shape.dim * size_of(shape.dtype), kLeast, kMost);
}

std::string input_of(const BenchOptions& options) {
  if (!options.shape.empty()) return "the shape " + joined(options.shape, ",");
  if (options.trace == nullptr) return "the built-in shapes";
  return fmt::format("{} of a trace with {} in {}",
                     pluralize(std::min(options.trace->batches(),
                                        options.batches.value_or(WorkloadShape().batches)),
                               "batch", "batches"),
                     pluralize(options.trace->lookups(), "lookup"),
                     pluralize(std::ssize(options.trace->schema().tables), "table"));
}

}  // namespace

std::optional<double> BenchResult::share_of_limit(const Timing& timing, double seconds) const {
  const auto limit = limits.find(timing.on_gpu ? kGpuMemoryLimit : kMemoryLimit);
  if (timing.backend == "emulated" || limit == limits.end()) return std::nullopt;
  return timing.bytes / seconds / quantile(limit->second, 0.5);
}

std::vector<double> BenchResult::ratios_to_ours(const Timing& timing) const {
  if (!timing.beside) return {};
  std::vector<double> ratios = timing.seconds;
  for (std::size_t round = 0; round < ratios.size(); ++round)
    ratios[round] /= timings[*timing.beside].seconds[round];
  return ratios;
}

bool needs_more_rounds(const std::vector<double>& seconds) {
  if (std::ssize(seconds) < kFewestRounds) return true;
  const Interval interval = mean_interval(trimmed_mean(logarithms(seconds)));
  return std::ssize(seconds) < kMostRounds && interval.high - interval.estimate > kPrecision;
}

BenchResult bench(const BenchOptions& options) {
  require_bounds(options);
  const auto host = find_backend("simd").make_stream({options.stream.threads});
  BenchResult result{
      .machine = describe_machine(), .threads = threads_of(*host), .input = input_of(options)};
  std::vector<Timing>& timings = result.timings;
  const auto add_timing = [&](const Benchmark& ours) {
    timings.push_back({ours.name, ours.backend, ours.backend == "cuda"});
    return timings.size() - 1;
  };
  std::vector<Step> steps;
  if (options.kernel == nullptr) {
    for (const Benchmark& one : list_benchmarks(options, result.notes)) {
      const std::size_t at = add_timing(one);
      steps.push_back(
          {[&, one, at] { time_round(Prepared(one, options.stream), timings[at]); }, {at}});
    }
  } else {
    for (const KernelPair& pair : checked_pairs(options, result.notes)) {
      const std::size_t at = add_timing(pair.ours);
      timings.push_back({pair.kernel.name, "kernel", pair.on_gpu, at});
      steps.push_back(
          {[&, pair, at] { time_round(pair, options.stream, timings[at], timings[at + 1]); },
           {at, at + 1}});
    }
  }
  const bool on_gpu = std::ranges::count(timings, "cuda", &Timing::backend) > 0;

  const int most_rounds = options.rounds.value_or(kMostRounds);
  const double most_steps = static_cast<double>(steps.size()) * most_rounds;
  for (int round = 0; !steps.empty(); ++round) {
    measure_limits(*host, on_gpu, limit_bytes(options), result.limits);
    double steps_left = static_cast<double>(steps.size()) * (most_rounds - round);
    for (Step& step : steps) {
      if (options.progress) options.progress(1 - steps_left-- / most_steps);
      const auto start = std::chrono::steady_clock::now();
      step.time_round();
      step.spent += std::chrono::steady_clock::now() - start;
    }
    std::erase_if(steps, [&](const Step& step) { return is_done(step, timings, options); });
  }
  return result;
}

std::function<double()> prepare_turns(const BenchOptions& options) {
  std::vector<std::string> notes;
  const std::vector<Benchmark> benchmarks = list_benchmarks(options, notes);
  if (benchmarks.size() > 1) {
    throw Error("turns", fmt::format("takes one benchmark, not {}", benchmarks.size()),
                "choose it with `filter`");
  }
  const auto prepared = std::make_shared<Prepared>(benchmarks.front(), options.stream);
  prepared->fastest_within(kSeconds);
  bind_to_first_core();  // Helper threads would have inherited an earlier binding.
  return [prepared] { return prepared->fastest_within(kSeconds / 10); };
}

Fields fields_of(BenchOptions& options) {
  return {Field("filter", options.filter, "only the benchmarks whose names match").called("REGEX"),
          backends_field(options.backends),
          Field("rounds", options.rounds,
                "how often each is set up and timed; by default 7, or up to 30 if it is noisy")
              .within(1, 1000),
          {"batches", options.batches, "use so many of the trace's first batches; by default 16"},
          Field("shape", options.shape,
                "time this shape, not the built-in ones; its keys are tables, rows, dim, dtype, "
                "pooling, batch_size, bag, zipf and batches")
              .called("KEY=VALUE,...")};
}

}  // namespace embsim
