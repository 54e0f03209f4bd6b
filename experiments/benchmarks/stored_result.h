#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "experiments/benchmarks/bench.h"
#include "experiments/benchmarks/statistics.h"

namespace embsim {

/// What a file says of one benchmark.
struct StoredTiming {
  std::string name;
  std::vector<double> seconds{};  ///< Its rounds, unless the file has only their statistics.
  SampleMean mean{};              ///< The plain mean of its rounds' seconds.
  std::int64_t zeros = 0;         ///< The rounds that are left out because their time is 0.
  std::string lapse{};            ///< Why it has no time, as in "was skipped", or else empty.
  bool has_failed = false;        ///< Whether that reason is an error.
};

/// A file of results, as far as a comparison needs it.
struct StoredResult {
  std::string work{};        ///< The input and the threads, if embsim wrote the file.
  std::string processors{};  ///< Tells one kind of machine from another.
  Limits limits{};
  std::vector<StoredTiming> timings{};
};

/// Reads the JSON of `bench` or of any other program that uses Google Benchmark. Text around the
/// JSON is passed over, and the runs in a file that was appended to are joined.
StoredResult read_stored_result(const std::filesystem::path& path);

}  // namespace embsim
