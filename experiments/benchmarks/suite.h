#pragma once

#include <functional>
#include <string>
#include <vector>

#include "check/timing/workloads.h"
#include "experiments/benchmarks/bench.h"

namespace embsim {

struct Benchmark {
  std::string name;  ///< It starts with the backend's.
  std::string backend;
  std::function<Workload(Stream&)> prepare;
};

/// Those that the options choose. Adds notes on what is left out or changed.
std::vector<Benchmark> list_benchmarks(const BenchOptions& options,
                                       std::vector<std::string>& notes);

}  // namespace embsim
