#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "embsim/trace_stats.h"

namespace embsim {

TraceStats trace_stats(TraceReader& trace, const std::function<void(double)>& progress) {
  const TraceSchema& schema = trace.schema();
  TraceStats stats{.samples = trace.samples(), .batches = trace.batches()};
  for (const TableSpec& table : schema.tables) stats.tables.push_back({table});

  std::vector<absl::flat_hash_set<RawId>> seen(schema.tables.size());
  TraceBatch batch;
  for (std::int64_t b = 0; b < trace.batches(); ++b) {
    trace.read_raw(b, batch);
    const BatchShape& shape = batch.sparse.shape;
    for (int f = 0; f < shape.features(); ++f) {
      const int table = schema.features[f].table;
      const View<const RawId> ids = batch.sparse.indices_of(f);
      stats.tables[table].bags += shape.first_bag(f + 1) - shape.first_bag(f);
      const bool prunes = schema.tables[table].ids == IdMode::identity;
      stats.tables[table].lookups +=
          ids.size() - (prunes ? std::count(ids.begin(), ids.end(), kPruned) : 0);
      seen[table].insert(ids.begin(), ids.end());
    }
    if (progress) progress(static_cast<double>(b + 1) / static_cast<double>(trace.batches()));
  }

  for (std::size_t t = 0; t < seen.size(); ++t) {
    if (schema.tables[t].ids == IdMode::identity) seen[t].erase(kPruned);
    stats.tables[t].distinct_ids = std::ssize(seen[t]);
  }
  return stats;
}

}  // namespace embsim
