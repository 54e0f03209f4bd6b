#pragma once

#include <string>

#include "app/report/document.h"
#include "experiments/benchmarks/compare.h"

// As in report/views.h: for people (describe.cpp), and as JSON (result_file.cpp).

namespace embsim::report {

Document describe(const BenchResult& result);
Document describe(const BenchComparison& comparison);

/// In Google Benchmark's layout, with a repetition for each round.
std::string to_json(const BenchResult& result);
std::string to_json(const BenchComparison& comparison);

}  // namespace embsim::report
