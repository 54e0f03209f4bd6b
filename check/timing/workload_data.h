#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "embsim/batch.h"
#include "embsim/table.h"

namespace embsim {

/// Tables that pool alike, and batches on the host. Calls take the batches in turn, so that each
/// meets rows that the processor's caches do not hold.
struct WorkloadData {
  std::vector<TableSpec> tables{};
  std::vector<int> feature_table_map{};
  std::vector<JaggedBatch> batches{};

  /// The height of each feature's table.
  std::vector<std::int64_t> rows_by_feature() const;

  /// The ids in a batch, on average.
  double lookups() const;
  /// The bytes of a batch's indices, offsets and weights, on average.
  double batch_bytes() const;
  /// The bytes of the distinct rows that a batch reads, on average. `bytes_of` gives one row's.
  double row_bytes(const std::function<std::int64_t(const TableSpec&)>& bytes_of) const;
};

struct WorkloadShape {
  int tables = 8;
  std::int64_t rows = 1 << 17;
  int dim = 128;
  DType dtype = DType::fp32;
  Pooling pooling = Pooling::sum;
  std::int64_t batch_size = 2048;
  std::int64_t bag = 20;
  double zipf = 0;
  int batches = 16;

  bool operator==(const WorkloadShape&) const = default;
};

WorkloadData generate_workload(const WorkloadShape& shape, std::uint64_t seed = 0);

}  // namespace embsim
