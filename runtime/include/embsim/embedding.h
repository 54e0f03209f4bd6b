#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "embsim/batch.h"
#include "embsim/bounds_check.h"
#include "embsim/cache.h"
#include "embsim/checkpoint.h"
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
  std::vector<int> feature_table_map{};  ///< Each feature's table. Empty: f reads table f.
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

/// Tables that are looked up and trained together, as in FBGEMM's
/// `SplitTableBatchedEmbeddingBagsCodegen`. Give all calls one stream, or wait between them.
///
/// A batch may be in the host's memory or the backend's; it is copied, and never changed. Outputs
/// and gradients are in the backend's memory, laid out as for `tbe_forward`.
class TableBatchedEmbedding {
 public:
  TableBatchedEmbedding(Stream& stream, EmbeddingOptions options);
  TableBatchedEmbedding(TableBatchedEmbedding&&) noexcept;
  TableBatchedEmbedding& operator=(TableBatchedEmbedding&&) noexcept;
  ~TableBatchedEmbedding();

  /// The number of elements that `forward` writes.
  std::int64_t output_size(const JaggedView& batch) const;

  /// Brings a batch's rows into the cache. Batches go to `forward` in the order that they came
  /// here. With `prefetch_pipeline`, their lines stay until their `backward` or `release`.
  void prefetch(Stream& stream, const JaggedView& batch);

  /// Releases the batch before, and prefetches this one if none is waiting.
  void forward(Stream& stream, const JaggedView& batch, AnyView output);

  /// Updates the rows of the last `forward`, wherever they are by now, and releases that batch.
  void backward(Stream& stream, ConstAnyView grad_output, View<float> grad_per_sample_weights = {});

  /// Ends the last `forward` without a `backward`, if it has not ended.
  void release();

  /// Does that, and forgets the batches that were prefetched for later, as after a bad one.
  void release_all();

  /// Writes the cache's rows back to their tables. They stay cached.
  void flush(Stream& stream);

  /// Views of the backend's memory. Throws if the cache holds updates that were not flushed.
  StoredTable table(int index) const;
  /// Replaces a table's rows, and any state that is given, from the host or the backend.
  void load(Stream& stream, int index, const StoredTable& values);

  /// Flushes, and adds its part of each table to the checkpoint.
  void save(Stream& stream, CheckpointWriter& checkpoint);
  /// Takes its part of each table, and the step, however many parts were saved. Releases all
  /// batches.
  void load(Stream& stream, const Checkpoint& checkpoint);

  /// The calls of `forward` so far, which Adam and LAMB take for their step, as in FBGEMM.
  std::int64_t step() const;
  void set_step(std::int64_t step);
  void set_learning_rate(float learning_rate);

  /// The batches whose lines are locked.
  int locked_batches() const;

  // These wait for the stream.

  /// All 0 if no table is cached.
  CacheCounters cache_counters(Stream& stream) const;
  /// FBGEMM's `lxu_cache_state`: the linear id in each line, or -1.
  std::vector<LinearId> cache_state(Stream& stream) const;
  /// The repairs that `BoundsCheckMode::warning` made to the last `forward`'s batch.
  std::int64_t bounds_check_warnings(Stream& stream) const;

 private:
  friend class ManagedCollisionEmbedding;
  friend class DenseShards;
  friend class PipelinedModule;
  struct State;

  explicit TableBatchedEmbedding(std::unique_ptr<State> state);

  /// A `forward` that leaves the one before to its `backward`, after which it is the last.
  void forward_ahead(Stream& stream, const JaggedView& batch, AnyView output);

  std::unique_ptr<State> state_;
};

}  // namespace embsim
