#pragma once

#include <memory>
#include <vector>

#include "embsim/embedding.h"
#include "embsim/linearize.h"
#include "runtime/tables/owned_table.h"
#include "runtime/tables/tbe/row_cache.h"

namespace embsim {
namespace checkpoint {
class TableReader;
}

inline constexpr const char* kNeedsPipeline = "set cache.prefetch_pipeline to prefetch ahead";

/// A batch in the module's own memory, where the bounds check may repair it.
struct KeptBatch {
  explicit KeptBatch(const Backend& backend)
      : indices(backend), offsets(backend), weights(backend), ids(backend), locations(backend) {}

  Buffer<std::byte> indices, offsets;
  Buffer<float> weights;
  Buffer<LinearId> ids;         ///< If there is a cache.
  Buffer<CacheLine> locations;  ///< Likewise, from its lookup on.
  JaggedView view;
};

struct TableBatchedEmbedding::State {
  /// How far the last `forward` has come.
  enum class Phase : std::uint8_t { ended, failed, awaits_backward };

  /// The options are complete. By default, it has its part's block of each table.
  State(Stream& stream, EmbeddingOptions given, std::vector<TableSlice> own = {});

  ForwardArgs lookup_of(const JaggedView& batch) const;
  /// Copies, checks and linearizes.
  void admit(Stream& stream, const JaggedView& batch, BoundsCheckMode mode, KeptBatch& kept) const;
  CachedRows rows_of(const KeptBatch& kept) const;
  /// Throws unless that can be the next batch that is looked up.
  void require_next(const Stream& stream, const JaggedView& batch, AnyView output) const;
  /// Admits it, and finds its rows or fetches them.
  void locate(Stream& stream, const JaggedView& batch, KeptBatch& kept);
  void require_may_prefetch() const;
  /// Has the cache read these rows again, since they have changed in their table.
  void reload(Stream& stream, int table, View<const Slot> rows) const;

  /// Replaces all rows, and the step.
  void load(Stream& stream, const std::vector<const checkpoint::TableReader*>& readers);

  const Backend& backend;
  EmbeddingOptions options;
  std::vector<TableSlice> slices;  ///< By table.
  std::vector<OwnedTable> owned;
  CacheSpace space;
  std::vector<TrainedTable> trained;
  std::vector<TableView> views;
  std::vector<std::int64_t> rows_of_feature;
  std::vector<LinearId> first_ids;  ///< By table, among the cached ones.
  Buffer<Row> first_rows;
  std::unique_ptr<RowCache> cache;  ///< Null if no table is cached.

  KeptBatch ahead;
  KeptBatch current;  ///< The last `forward`'s.
  KeptBatch next;     ///< That of `forward_ahead`, if `has_next`.
  Buffer<std::int64_t> warnings;
  std::vector<std::int64_t> waiting;  ///< The lengths of the prefetched batches, in order.
  Phase phase = Phase::ended;
  bool prefetched_since_forward = false;
  bool has_next = false;
  bool flushed = true;
  std::int64_t step = 0;

 private:
  void make_cache(Stream& stream);
};

}  // namespace embsim
