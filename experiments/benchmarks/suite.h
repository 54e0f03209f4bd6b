#pragma once

#include <functional>
#include <string>
#include <vector>

#include "check/timing/workloads.h"
#include "experiments/benchmarks/bench.h"

namespace embsim {

using DataSource = std::function<const WorkloadData&()>;

/// A workload on one backend, with its data chosen.
struct Benchmark {
  std::string name;  ///< Starts with the backend's name.
  std::string backend;
  std::function<Workload(Stream&)> prepare;
  DataSource data{};  ///< Gives data that lasts until another benchmark's is asked for.
};

/// The shape that `BenchOptions::shape` describes.
WorkloadShape read_shape(const std::vector<std::string>& settings);

/// Gives a test of whether a name holds the regular expression `filter`.
std::function<bool(const std::string&)> name_filter(const std::string& filter);

/// The benchmarks that the options choose. Adds notes on what is left out or changed.
std::vector<Benchmark> list_benchmarks(const BenchOptions& options,
                                       std::vector<std::string>& notes);

}  // namespace embsim
