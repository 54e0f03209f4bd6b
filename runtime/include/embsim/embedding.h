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

/// The options of the one cache that serves all tables whose placement is `cached`.
struct CacheOptions {
  CacheAlgorithm algorithm = CacheAlgorithm::lru;
  double load_factor = 0.2;
  std::int64_t sets = 0;  ///< The cache's size in sets, or 0 to go by the load factor.
  /// The type of the cache's lines: fp32, the cached tables' own, or fp16 over fp32 tables. The
  /// default is the tables' own type, or fp32 if those differ.
  std::optional<DType> precision{};
  /// Whether an LRU cache locks a batch's lines, so that `prefetch` can run ahead.
  bool prefetch_pipeline = false;
  Multipass multipass{};  ///< How an LRU cache cuts a large prefetch into passes.
};
Fields fields_of(CacheOptions& options);

struct EmbeddingOptions {
  /// The tables, which must all pool alike. A batch's indices are rows, whatever a table's `ids`
  /// says.
  std::vector<TableSpec> tables;
  std::vector<int> feature_table_map{};  ///< Each feature's table, if `features` does not say.
  /// How rows are updated. The optimizer's seed also draws the first weights, within 1 / sqrt(rows)
  /// of 0.
  Optimizer optimizer{};
  CacheOptions cache{};
  BoundsCheckMode bounds_check_mode = BoundsCheckMode::fatal;
  /// The block of each table that this module holds. Tables are declared with their whole height,
  /// and indices count from the block's first row.
  Part part{};
  /// If not empty, a seed for each table. A table's first weights and its stochastic rounding are
  /// then those of the only table of a module with that seed, whichever other tables this module
  /// has.
  std::vector<std::uint64_t> table_seeds{};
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

  /// A table's arrays in the backend's memory. Throws if the cache holds updates that were not
  /// flushed.
  StoredTable table(int index) const;
  /// Replaces a table's rows, and any state that is given, from the host or the backend.
  void load(Stream& stream, int index, const StoredTable& values);
  using LocalEmbedding::load;

  /// The number of batches whose cache lines are locked.
  int locked_batches() const;

  // The functions below wait for the stream.

  /// The cache's totals so far, which are all 0 if no table is cached.
  CacheCounters cache_counters(Stream& stream) const;
  /// FBGEMM's `lxu_cache_state`: the linear id in each line, or -1.
  std::vector<LinearId> cache_state(Stream& stream) const;
  /// The repairs that `BoundsCheckMode::warning` made to the last `forward`'s batch.
  std::int64_t bounds_check_warnings(Stream& stream) const;
};

}  // namespace embsim
