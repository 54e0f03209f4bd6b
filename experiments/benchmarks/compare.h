#pragma once

#include <cmath>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/names.h"
#include "embsim/fields.h"
#include "experiments/benchmarks/statistics.h"
#include "experiments/benchmarks/stored_result.h"

namespace embsim {

/// How one benchmark's time changed.
struct Change {
  /// A change is `unclear` if its interval holds the threshold, or if it is small and has no
  /// interval. A benchmark has `failed` if it had a time before and ends in an error now. The
  /// figures that a change lacks are NaN.
  enum class Verdict : std::uint8_t { ok, slower, faster, unclear, failed };

  std::string name;
  double seconds_before;
  double seconds_after;
  Interval change;  ///< The change in time: 0.1 is a tenth slower.
  std::int64_t rounds;
  Verdict verdict;
  /// The change in the mean of all rounds, if that shows a slowdown which the trimmed mean hides.
  std::optional<double> intermittent{};

  bool has_interval() const { return !std::isnan(change.high); }
};

template <>
inline constexpr auto kNames<Change::Verdict> =
    std::to_array<std::string_view>({"ok", "slower", "faster", "unclear", "failed"});

/// The changes between two runs or two builds. Builds are `interleaved`, since they take turns.
struct BenchComparison {
  bool interleaved = false;
  double threshold = 0;
  bool allows_missing = false;
  std::vector<Change> changes{};
  std::vector<std::string> missing{};  ///< Those that had a time, and now have no time or error.
  std::vector<std::string> notes{};
  std::vector<std::string> warnings{};

  std::int64_t count(Change::Verdict verdict) const;
  /// Whether any benchmark is slower, or has failed.
  bool regressed() const;
  /// Whether benchmarks are missing, and that is not allowed.
  bool is_incomplete() const { return !missing.empty() && !allows_missing; }
  /// Whether every benchmark is shown not to have regressed.
  bool passed() const;
};
Fields fields_of(const BenchComparison& comparison);

struct CompareOptions {
  double threshold = 0.05;  ///< A smaller change is not reported as one.
  int most_rounds = 100;    ///< For two builds: the most rounds of one benchmark.
  /// The most that noise changes a time, as a share, where each file has only a single time.
  std::optional<double> noise{};
  bool allow_missing = false;  ///< Whether a benchmark may have a time before and none after.
  /// Called now and then with the share of the work that is done.
  std::function<void(double)> progress{};
};
Fields fields_of(CompareOptions& options);

/// Compares two runs that were made at different times. The interval also spans what the limits
/// show of the machine's own change between them.
BenchComparison compare_results(const StoredResult& before, const StoredResult& after,
                                const CompareOptions& options);

/// A build that can be asked to run its benchmarks.
struct BuildUnderTest {
  std::vector<std::string> names;
  /// Starts a process that waits with one benchmark, as `prepare_turns` does.
  std::function<std::function<double()>(const std::string& name)> start;
};

/// Whether the file is a program or a script, as opposed to results.
bool is_program(const std::filesystem::path& path);

/// An `embsim` of any version that has `bench`, which gets these further words.
BuildUnderTest build_under_test(const std::filesystem::path& program,
                                const std::vector<std::string>& words, const std::string& filter);

/// Compares two builds. In each round a new process of either build takes turns with the other, so
/// that both meet the same noise. Rounds go on until the benchmark's verdict is clear.
BenchComparison compare_builds(const BuildUnderTest& before, const BuildUnderTest& after,
                               const CompareOptions& options);

}  // namespace embsim
