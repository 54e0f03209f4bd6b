#include "check/timing/workload_data.h"

#include <algorithm>

#include "core/base/zipf.h"

namespace embsim {

std::vector<std::int64_t> WorkloadData::rows_by_feature() const {
  std::vector<std::int64_t> rows;
  for (const int table : feature_table_map) rows.push_back(tables[table].rows);
  return rows;
}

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

double WorkloadData::row_bytes(
    const std::function<std::int64_t(const TableSpec&)>& bytes_of) const {
  std::int64_t total = 0;
  for (int t = 0; t < std::ssize(tables); ++t) {
    const std::int64_t bytes = bytes_of(tables[t]);
    for (const JaggedBatch& batch : batches) {
      std::vector<bool> seen(tables[t].rows);
      for (int f = 0; f < std::ssize(feature_table_map); ++f) {
        if (feature_table_map[f] != t) continue;
        for (const Row row : batch.indices_of(f)) {
          if (row == kPruned || seen[row]) continue;
          total += bytes;
          seen[row] = true;
        }
      }
    }
  }
  return static_cast<double>(total) / static_cast<double>(batches.size());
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
