#pragma once

#include <memory>
#include <vector>

#include "embsim/embedding.h"
#include "embsim/linearize.h"
#include "runtime/tables/module_batch.h"
#include "runtime/tables/owned_table.h"
#include "runtime/tables/tbe/row_cache.h"

namespace embsim {
namespace checkpoint {
class TableReader;
}

/// A batch of rows in the module's own memory, where the bounds check may repair it.
struct KeptBatch : ModuleBatch {
  explicit KeptBatch(const Backend& backend)
      : indices(backend),
        offsets(backend),
        weights(backend),
        linear_ids(backend),
        locations(backend),
        warnings(backend, 1) {}

  ConstAnyView ids() const override { return view.indices; }

  Buffer<std::byte> indices, offsets;
  Buffer<float> weights;
  // If there is a cache.
  Buffer<LinearId> linear_ids;
  Buffer<CacheLine> locations;
  std::int64_t located_after = -1;  ///< The number of the prefetch after which those were found.
  Buffer<std::int64_t> warnings;
  JaggedView view;
};

/// The rows, state and cache of a dense module, or of a managed-collision one below its maps.
///
/// Forward and backward each find their batch's rows anew if a prefetch may have moved them. So a
/// prefetch decides only which rows are near, and can never make a result wrong.
class DenseTables {
 public:
  /// The options are complete. By default, it has its part's block of each table.
  DenseTables(Stream& stream, EmbeddingOptions given, std::vector<TableSlice> own = {});

  /// Copies, checks and linearizes a batch.
  void keep(Stream& stream, const JaggedView& batch, KeptBatch& kept) const;
  /// Brings a training batch's rows into the cache.
  void prefetch(Stream& stream, KeptBatch& kept);
  void forward(Stream& stream, KeptBatch& kept, AnyView output);
  void backward(Stream& stream, KeptBatch& kept, ConstAnyView grad_output,
                View<float> grad_per_sample_weights);
  /// Unlocks the lines of the oldest batch, which is this one unless batches end out of turn.
  void release(const KeptBatch& kept) const;

  bool can_prefetch_ahead() const { return !cache || options.cache.prefetch_pipeline; }
  bool is_flushed() const { return flushed_; }
  void flush(Stream& stream);
  /// Throws if the cache holds updates that were not flushed.
  StoredTable table(int index) const;
  /// Has the cache read these rows again, since they have changed in their table.
  void reload(Stream& stream, int table, View<const Slot> rows) const;
  /// Replaces all rows.
  void load(Stream& stream, const std::vector<const checkpoint::TableReader*>& readers);

  const Backend& backend;
  EmbeddingOptions options;
  std::vector<TableSlice> slices;  ///< By table.
  std::vector<OwnedTable> owned;
  std::vector<TrainedTable> trained;
  std::unique_ptr<RowCache> cache;  ///< Null if no table is cached.
  Buffer<std::int64_t> warnings;    ///< The repairs to the last `forward`'s batch.

 private:
  void make_cache(Stream& stream);
  CachedRows locate(Stream& stream, KeptBatch& kept) const;

  CacheSpace space_;
  std::vector<TableView> views_;
  std::vector<std::int64_t> rows_of_feature_;
  std::vector<LinearId> first_ids_;  ///< By table, among the cached ones.
  Buffer<Row> first_rows_;
  std::int64_t prefetches_ = 0;
  bool flushed_ = true;
};

}  // namespace embsim
