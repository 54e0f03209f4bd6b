#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "embsim/cache.h"

// What the benchmarks time, on any backend. Google Benchmark and the GPU program share them.

namespace embsim {

struct WorkloadShape {
  int tables = 8;
  std::int64_t rows = 1'000'000;
  int dim = 128;
  DType dtype = DType::fp32;
  Pooling pooling = Pooling::sum;
  CacheAlgorithm cache = CacheAlgorithm::lru;
  std::int64_t batch_size = 2048;
  std::int64_t bag = 20;
  double zipf = 0;
  int batches = 64;  ///< Calls take them in turn, so that each meets ids that are not in cache.
};

struct Workload {
  std::function<void()> call;  ///< Queues one call of the operator, on the next batch.
  std::int64_t lookups;        ///< In each call.
  std::int64_t bytes;          ///< The least that each call must read and write.
};

struct Benchmark {
  std::string op;
  WorkloadShape shape;

  /// Such as "tbe_forward/fp32/dim:128/bag:20/zipf:1.05".
  std::string name() const;
  /// Allocates and touches the memory, and warms the operator up.
  Workload prepare(Stream& stream) const;
};

/// Every operator, on variations of `base`.
std::vector<Benchmark> list_benchmarks(const WorkloadShape& base);

}  // namespace embsim
