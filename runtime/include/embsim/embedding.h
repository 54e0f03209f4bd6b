#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "embsim/bounds_check.h"
#include "embsim/cache.h"
#include "embsim/embedding_module.h"
#include "embsim/fields.h"
#include "embsim/optimizer.h"
#include "embsim/sharding.h"
#include "embsim/table.h"

namespace embsim {

/// One cache serves all tables whose placement is `cached`.
struct CacheOptions {
  CacheAlgorithm algorithm = CacheAlgorithm::lru;
  double load_factor = 0.2;
  std::int64_t sets = 0;  ///< If not 0, it gives the size in place of the load factor.
  /// The lines' type: fp32, the cached tables' own, or fp16 over fp32 tables. By default it is
  /// their own, or fp32 if they differ.
  std::optional<DType> precision{};
  bool prefetch_pipeline = false;  ///< For LRU: lock lines, so that `prefetch` can run ahead.
  Multipass multipass{};           ///< For LRU.
};
Fields fields_of(CacheOptions& options);

struct EmbeddingOptions {
  std::vector<TableSpec> tables;         ///< All pool alike. Indices are rows, whatever `ids` says.
  std::vector<int> feature_table_map{};  ///< Each feature's table, if `features` does not say.
  Optimizer optimizer{};  ///< Its seed also draws the first weights, within 1 / sqrt(rows) of 0.
  CacheOptions cache{};
  BoundsCheckMode bounds_check_mode = BoundsCheckMode::fatal;
  Part part{};  ///< Tables keep their whole height, and indices count from the part's first row.
};
Fields fields_of(EmbeddingOptions& options);

/// A table's rows, and its optimizer's state as `state_widths` sizes it.
struct StoredTable {
  ConstAnyView weights;
  View<const float> momentum1{};
  View<const float> momentum2{};
};

/// Dense tables, as in FBGEMM's `SplitTableBatchedEmbeddingBagsCodegen`. With `prefetch_pipeline`,
/// a batch's lines stay in the cache from its `prefetch` until it ends.
class TableBatchedEmbedding final : public LocalEmbedding {
 public:
  TableBatchedEmbedding(Stream& stream, EmbeddingOptions options);

  /// Writes the cache's rows back to their tables. They stay cached.
  void flush(Stream& stream);

  /// Views of the backend's memory. Throws if the cache holds updates that were not flushed.
  StoredTable table(int index) const;
  /// Replaces a table's rows, and any state that is given, from the host or the backend.
  void load(Stream& stream, int index, const StoredTable& values);
  using LocalEmbedding::load;

  /// The batches whose lines are locked.
  int locked_batches() const;

  // These wait for the stream.

  /// All 0 if no table is cached.
  CacheCounters cache_counters(Stream& stream) const;
  /// FBGEMM's `lxu_cache_state`: the linear id in each line, or -1.
  std::vector<LinearId> cache_state(Stream& stream) const;
  /// The repairs that `BoundsCheckMode::warning` made to the last `forward`'s batch.
  std::int64_t bounds_check_warnings(Stream& stream) const;
};

}  // namespace embsim
