#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/base/fields.h"
#include "embsim/backend.h"
#include "embsim/trace.h"

namespace embsim {

struct UserKernel;

struct BenchOptions {
  TraceReader* trace = nullptr;           ///< Without a trace, the built-in shapes are timed.
  std::optional<std::int64_t> batches{};  ///< How many of the trace's batches to use.
  /// Settings such as "rows=1000", for one shape that takes the place of the built-in ones.
  std::vector<std::string> shape{};
  std::vector<std::string> backends{};  ///< With none named, all that can run here are timed.
  std::string filter{};                 ///< A regular expression that a name must hold.
  /// By default a benchmark gets rounds while `needs_more_rounds`, unless they take long.
  std::optional<int> rounds{};
  StreamOptions stream{};
  /// If given, only this kernel and its operator are timed, in turn.
  const UserKernel* kernel = nullptr;
  /// Called now and then with the share of the work that is done.
  std::function<void(double)> progress{};
};
Fields fields_of(BenchOptions& options);

/// Fixed loops that show how fast the machine itself is, by name, with a rate for each round.
using Limits = std::map<std::string, std::vector<double>>;

inline constexpr const char* kMemoryLimit = "memory_bytes_per_second";
inline constexpr const char* kGpuMemoryLimit = "gpu_memory_bytes_per_second";
inline constexpr const char* kArithmeticLimit = "integer_operations_per_second";

/// The facts about this machine that a result records. What the system does not tell is left empty.
Fields describe_machine();

/// Adds one rate to each of the limits. Those of memory are measured on arrays of `bytes`.
void measure_limits(Stream& host, bool on_gpu, std::int64_t bytes, Limits& limits);

/// The times of one benchmark.
struct Timing {
  std::string name;
  std::string backend{};  ///< For a user's kernel, "kernel".
  bool on_gpu = false;
  /// For a user's kernel, the place among the timings of the benchmark that it took turns with.
  std::optional<std::size_t> beside{};
  double lookups = 0;                 ///< The ids in a call.
  double bytes = 0;                   ///< The least that a call must move.
  std::vector<double> seconds{};      ///< The lower quartile of each round's calls.
  std::vector<double> cpu_seconds{};  ///< The same statistic of the calling thread's CPU time.
  std::vector<std::int64_t> calls{};
};

/// A run of `bench`, which `fields_of` writes and `read_stored_result` reads back.
struct BenchResult {
  Fields machine{};  ///< From `describe_machine`.
  int threads = 0;
  std::string input{};  ///< Tells one trace from another, and both from the built-in shapes.
  Limits limits{};
  std::vector<Timing> timings{};
  std::vector<std::string> notes{};

  /// A fact of `machine` that is text, such as "cpu".
  std::string fact(std::string_view name) const { return Value::of(machine)[name].text(); }
  /// The share of the memory's limit that a call of this length reaches. The emulator has none.
  std::optional<double> share_of_limit(const Timing& timing, double seconds) const;
  /// For a user's kernel, its time over ours in each round. Other timings have none.
  std::vector<double> ratios_to_ours(const Timing& timing) const;
};
/// A result in Google Benchmark's layout, with a repetition for each round.
Fields fields_of(const BenchResult& result);

inline constexpr const char* kBenchFormatKey = "embsim_bench_format";
inline constexpr int kBenchFormat = 1;

/// Whether these rounds' times are too few, or too noisy, for a comparison of two files to tell
/// equal speeds from a slowdown. It is false from 30 rounds on.
bool needs_more_rounds(const std::vector<double>& seconds);

/// Each round measures the limits, and then sets up and times every benchmark anew. So rounds
/// differ as whole runs would, in where their pages lie and in what else the machine is doing.
BenchResult bench(const BenchOptions& options);

/// Sets up the one benchmark that the options choose, and warms it up. Each call of the result is a
/// turn of a few milliseconds, and gives the seconds of its fastest call. This thread is bound to
/// the first of its cores, so that two processes which take turns meet the same core.
std::function<double()> prepare_turns(const BenchOptions& options);

}  // namespace embsim
