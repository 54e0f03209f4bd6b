#pragma once

#include "embsim/linearize.h"
#include "runtime/tables/module_tables.h"
#include "runtime/tables/tbe/row_cache.h"

namespace embsim {

/// The rows, state and cache of a dense module, or of a managed-collision one below its maps.
///
/// Forward and backward each find their batch's rows anew if a prefetch may have moved them. So a
/// prefetch decides only which rows are near, and can never make a result wrong.
struct DenseTables : LocalTables {
  /// The options are complete, and there is a slice for each of their tables.
  DenseTables(Stream& stream, const EmbeddingOptions& options,
              const std::vector<TableSlice>& slices);

  std::shared_ptr<ModuleBatch> make_batch() override;
  bool can_prefetch_ahead() const override { return !cache || cache->directory().config().locking; }
  /// Writes the cache's rows back to their tables.
  void flush_rows(Stream& stream, const char* action) override;
  void finish_load(Stream& stream, const std::vector<checkpoint::TableReader>& readers) override;

  /// Whether the tables have every update that was made in the cache.
  bool is_flushed() const;
  void set_flushed(Stream& stream);
  /// A table's arrays. Throws if the cache holds updates that were not flushed.
  StoredTable table(int index) const;

  BoundsCheckMode bounds_check_mode;
  CacheSpace space;
  std::unique_ptr<RowCache> cache;  ///< Null if no table is cached.
  std::int64_t prefetches = 0;      ///< How often the cache has taken rows in.
  bool is_unflushed = false;        ///< The `device_steps` have this in its place, if they exist.
  Buffer<std::int64_t> warnings{backend, 1};  ///< The repairs to the last `forward`'s batch.

  // By table, as the operators take them.
  std::vector<TableView> views;
  std::vector<TrainedTable> trained;
  std::vector<LinearId> first_ids;             ///< The linear id of a cached table's first row.
  RowIdBuffer first_rows{backend};             ///< Where the slice starts in the whole table.
  Buffer<std::uint64_t> table_seeds{backend};  ///< Empty unless the options give them.
  std::vector<std::int64_t> rows_of_feature;
};

/// A batch of rows in the module's own memory, where the bounds check may repair it.
class DenseBatch : public ModuleBatch {
 public:
  explicit DenseBatch(DenseTables& tables) : dense_(tables) {}

  ConstAnyView ids() const override { return view_.indices; }
  void prefetch(Stream& stream, const JaggedView& batch) override;
  void take_again(Stream& stream, const JaggedView& batch) override;
  void forward(Stream& stream, AnyView output) override;
  void backward(Stream& stream, ConstAnyView grad_output,
                View<float> grad_per_sample_weights) override;
  /// Does `backward` with another optimizer. `tables` are the module's rows, with that optimizer's
  /// state.
  void update(Stream& stream, std::span<const TrainedTable> tables, const Optimizer& optimizer,
              ConstAnyView grad_output, View<float> grad_per_sample_weights = {});
  /// Unlocks the lines of the oldest batch, which is this one unless batches end out of turn.
  void release(Stream* stream, bool was_looked_up) override;

 protected:
  /// Copies, checks and linearizes a batch of rows.
  void keep(Stream& stream, const JaggedView& batch);

 private:
  ForwardArgs lookup(const JaggedView& batch) const;
  /// Where the batch's rows are now, which is found anew if another batch has been prefetched.
  CachedRows locate(Stream& stream);

  DenseTables& dense_;
  JaggedView view_;
  Buffer<std::byte> indices_{dense_.backend};
  Buffer<std::byte> offsets_{dense_.backend};
  Buffer<float> weights_{dense_.backend};
  Buffer<std::int64_t> warnings_{dense_.backend, 1};
  Buffer<BatchStep> device_step_{dense_.backend,
                                 1};  ///< Used only with the tables' `device_steps`.
  // These are used only if there is a cache.
  LinearIdBuffer linear_ids_{dense_.backend};
  Buffer<CacheLine> locations_{dense_.backend};
  std::int64_t located_after_ = -1;  ///< The number of the prefetch that `locations_` follow.
};

}  // namespace embsim
