#pragma once

#include <memory>
#include <optional>

#include "runtime/tables/device_steps.h"
#include "runtime/tables/features.h"
#include "runtime/tables/owned_table.h"

// A kind of module is a `ModuleTables`, which holds the rows, and a `ModuleBatch`, which takes one
// batch through them. `EmbeddingModule` makes the checks that all kinds share, and calls these.

namespace embsim {
namespace checkpoint {
struct SavedTable;
class TableReader;
class TableWriter;
}  // namespace checkpoint

/// What a `BatchContext` stands for: a module's own copy of one batch, and the work on that batch.
struct ModuleBatch {
  enum class Stage : std::uint8_t { ended, prefetched, failed, looked_up };

  virtual ~ModuleBatch() = default;

  /// The ids as the module took them, in the host's memory or the backend's.
  virtual ConstAnyView ids() const = 0;
  /// Checks and copies a batch, whose features are in the module's order by now.
  virtual void prefetch(Stream& stream, const JaggedView& batch) = 0;
  /// Takes the prefetched batch again, for the short form. Throws if given another batch.
  virtual void take_again(Stream& stream, const JaggedView& batch) = 0;
  virtual void forward(Stream& stream, AnyView output) = 0;
  virtual void backward(Stream& stream, ConstAnyView grad_output,
                        View<float> grad_per_sample_weights) = 0;
  /// Gives up whatever the batch holds of its tables. The stream may be null.
  virtual void release(Stream* stream, bool was_looked_up) = 0;

  Stage stage = Stage::ended;
  /// Whether the prefetch did more than copy the batch. If not, the batch ends with its context.
  bool is_under_way = true;
  bool is_training = true;
  /// Whether the batch ends within the call that gave it, so that it need not be copied.
  bool is_brief = false;
  std::int64_t number = 0;  ///< The batch's place among the module's prefetches, from 1.
  /// The module's step, counting this batch's `forward`, or `BatchStep::kOnDevice`.
  std::int64_t step = 0;
  /// The last capture that the batch was part of, or 0. Replays write the buffers of such a batch
  /// at any time, so only captures use it again.
  std::uint64_t capture_id = 0;
  std::int64_t output_size = 0;
  std::int64_t given_indices = 0;   ///< The ids that the caller gave, before they were arranged.
  std::int64_t padded_indices = 0;  ///< The given ids and any padding that was trimmed off them.
  ArrangedBatch arranged;
};

/// The tables of an `EmbeddingModule`, and the batches on their way through those tables.
struct ModuleTables {
  ModuleTables(const Backend& owner, Features own) : backend(owner), features(std::move(own)) {}
  virtual ~ModuleTables() = default;

  virtual std::shared_ptr<ModuleBatch> make_batch() = 0;
  virtual void set_learning_rate(float learning_rate) = 0;
  virtual bool can_prefetch_ahead() const { return true; }
  /// The state that `device_steps` would start from at this step. There is none if the tables'
  /// steps change anything else on the host, since a graph could then not replay them.
  virtual std::optional<StepState> state_to_capture(std::int64_t /*step*/) const { return {}; }

  /// Throws unless the stream is of the tables' backend.
  void require_backend(const Stream& stream) const;
  /// The training batches that have not ended, in no set order.
  std::vector<ModuleBatch*> batches_in_training() const;

  const Backend& backend;
  Features features;
  /// Whether a padded batch is taken as it is. Otherwise the module waits for its length.
  bool takes_padding = false;
  std::vector<std::shared_ptr<ModuleBatch>> batches;  ///< A batch that has ended is used again.
  std::unique_ptr<DeviceSteps> device_steps;          ///< Null until a training batch is captured.
};

/// The tables of a `LocalEmbedding`. A checkpoint takes the arrays in `owned` by itself, and asks
/// through the virtual functions for whatever is kept by key.
struct LocalTables : ModuleTables {
  /// The options are a module's complete ones. `indexed` has the tables as a batch sees them.
  template <class Options>
  LocalTables(const Backend& owner, const Options& options, const std::vector<TableSpec>& indexed)
      : ModuleTables(owner, {indexed, options.feature_table_map}),
        specs(options.tables),
        optimizer(options.optimizer),
        part(options.part) {}

  void set_learning_rate(float learning_rate) final;

  /// Readies the rows to be read from outside a step, or throws an error placed at `action`.
  virtual void flush_rows(Stream& stream, const char* action) = 0;
  /// Adds to a table's entry in a checkpoint how its ids find their rows.
  virtual void describe_keys(int /*table*/, checkpoint::SavedTable& /*saved*/) const {}
  virtual void write_keys(Stream& /*stream*/, int /*table*/, checkpoint::TableWriter& /*writer*/) {}
  /// Loads all that is not in `owned`, whose arrays have just been replaced.
  virtual void finish_load(Stream& stream, const std::vector<checkpoint::TableReader>& readers) = 0;

  std::vector<TableSpec> specs;
  Optimizer optimizer;
  Part part;
  std::vector<OwnedTable> owned;  ///< Each table's rows. Key-value tables keep theirs elsewhere.
};

}  // namespace embsim
