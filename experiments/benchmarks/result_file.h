#pragma once

#include <string>

#include "experiments/benchmarks/bench.h"

namespace embsim {

/// Reads what `report::to_json` wrote, as far as a comparison needs it. Errors blame `place`.
BenchResult parse_bench_result(const std::string& text, const std::string& place);

}  // namespace embsim
