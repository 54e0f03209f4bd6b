#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "experiments/benchmarks/bench.h"
#include "experiments/benchmarks/statistics.h"

namespace embsim {

/// What a file says of one benchmark.
struct StoredTiming {
  std::string name;
  double seconds = 0;        ///< The median of its repetitions.
  SampleMean log_seconds{};  ///< The mean of their logarithms.
  std::string lapse{};       ///< Why it has no time, as in "was skipped", or else empty.
  bool has_failed = false;   ///< Whether that reason is an error.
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
