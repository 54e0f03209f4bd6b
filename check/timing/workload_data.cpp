#include "check/timing/workload_data.h"

#include <algorithm>

#include "core/base/zipf.h"

namespace embsim {

double WorkloadData::lookups() const {
  std::size_t total = 0;
  for (const JaggedBatch& batch : batches) total += batch.indices.size();
  return static_cast<double>(total) / static_cast<double>(batches.size());
}

double WorkloadData::batch_bytes() const {
  std::size_t total = 0;
  for (const JaggedBatch& batch : batches) {
    total +=
        8 * (batch.indices.size() + batch.offsets.size()) + 4 * batch.per_sample_weights.size();
  }
  return static_cast<double>(total) / static_cast<double>(batches.size());
}

std::vector<double> WorkloadData::distinct_rows() const {
  std::vector<double> means;
  for (int t = 0; t < std::ssize(tables); ++t) {
    std::int64_t total = 0;
    for (const JaggedBatch& batch : batches) {
      std::vector<bool> seen(tables[t].rows);
      for (int f = 0; f < std::ssize(feature_table_map); ++f) {
        if (feature_table_map[f] != t) continue;
        for (const Row row : batch.indices_of(f)) {
          if (row == kPruned) continue;
          total += seen[row] ? 0 : 1;
          seen[row] = true;
        }
      }
    }
    means.push_back(static_cast<double>(total) / static_cast<double>(batches.size()));
  }
  return means;
}

WorkloadData generate_workload(const WorkloadShape& shape, std::uint64_t seed) {
  WorkloadData data;
  for (int t = 0; t < shape.tables; ++t) {
    data.tables.push_back(
        {"t" + std::to_string(t), shape.rows, shape.dim, shape.dtype, shape.pooling});
    data.feature_table_map.push_back(t);
  }
  JaggedBatch batch{BatchShape::fixed(shape.tables, shape.batch_size)};
  for (std::int64_t bag = 1; bag <= batch.shape.bags(); ++bag)
    batch.offsets.push_back(bag * shape.bag);
  batch.indices.resize(batch.offsets.back());

  const ZipfRows popularity(shape.rows, shape.zipf);
  Random random(seed);
  for (int b = 0; b < shape.batches; ++b) {
    for (Row& row : batch.indices) row = popularity(random);
    data.batches.push_back(batch);
  }
  return data;
}

}  // namespace embsim
