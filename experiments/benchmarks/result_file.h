#pragma once

#include <string>

#include "experiments/benchmarks/bench.h"

namespace embsim {

/// A result in Google Benchmark's layout, with a repetition for each round.
Fields fields_of(const BenchResult& result);

/// Reads a result from its JSON, as far as a comparison needs it. Errors blame `place`.
BenchResult parse_bench_result(const std::string& text, const std::string& place);

}  // namespace embsim
