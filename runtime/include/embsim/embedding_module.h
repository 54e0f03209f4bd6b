#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "embsim/backend.h"
#include "embsim/batch.h"
#include "embsim/checkpoint.h"

namespace embsim {

struct LocalTables;
struct ModuleBatch;
struct ModuleTables;

/// One batch on its way through a module, from its `prefetch` to its `backward`. Copies of a
/// context stand for the same batch. If all are dropped after the `forward`, the next training
/// batch releases that batch.
class BatchContext {
 public:
  BatchContext() = default;
  /// The number of elements that the batch's `forward` writes.
  std::int64_t output_size() const;

  // The batch behind a context is for embsim's own modules.
  explicit BatchContext(std::shared_ptr<ModuleBatch> batch) : batch_(std::move(batch)) {}
  ModuleBatch* batch() const { return batch_.get(); }

 private:
  std::shared_ptr<ModuleBatch> batch_;
};

/// Tables that are looked up and trained together: dense, key-value, managed-collision or sharded
/// ones. Give all calls one stream, or wait between them.
///
/// A batch may be in the host's memory or the backend's; it is copied, and never changed. If it has
/// `keys`, its features are found by those. Outputs and gradients are in the backend's memory, laid
/// out as for `tbe_forward`, with the features in the module's own order.
class EmbeddingModule {
 public:
  virtual ~EmbeddingModule();

  /// Copies and checks a batch, and starts to bring its rows near.
  BatchContext prefetch(Stream& stream, const JaggedView& batch);
  /// Looks the batch up, once. Any number of batches may then await their `backward`.
  void forward(Stream& stream, const BatchContext& context, AnyView output);
  /// Updates the batch's rows, wherever they are by now, and releases it.
  void backward(Stream& stream, const BatchContext& context, ConstAnyView grad_output,
                View<float> grad_per_sample_weights = {});
  /// Ends a batch without a `backward`, if it has not ended.
  void release(Stream& stream, const BatchContext& context);

  // The short form, for one batch at a time. The module keeps its context.

  /// The number of elements that `forward` writes.
  std::int64_t output_size(const JaggedView& batch) const;
  /// Looks a batch up, and releases the batch of the last such call. If some batches were
  /// prefetched and not yet looked up, `batch` must be the first of those; otherwise it is
  /// prefetched now.
  void forward(Stream& stream, const JaggedView& batch, AnyView output);
  void backward(Stream& stream, ConstAnyView grad_output, View<float> grad_per_sample_weights = {});
  /// Ends the last `forward` without a `backward`, if it has not ended.
  void release(Stream& stream) { end_last(&stream); }
  /// Ends every batch, including the prefetched ones. Use it to recover from a bad batch.
  void release_all(Stream& stream) { end_all(&stream); }
  // The releases below need no stream. A key-value table then skips an eviction that is due.
  void release(const BatchContext& context);
  void release() { end_last(nullptr); }
  void release_all() { end_all(nullptr); }

  /// From now on, batches only read: they admit, count, evict and step nothing, and have no
  /// `backward`. Training batches that are on their way stay as they are.
  void eval() { train(false); }
  void train(bool is_training = true) { is_training_ = is_training; }
  bool is_training() const { return is_training_; }

  // Once training has been captured in a graph, the step and the learning rate lie on the GPU.
  // Those of the calls below that take no stream then wait for all work on that GPU.

  /// The number of training batches looked up so far, which is Adam's and LAMB's step, as in
  /// FBGEMM.
  virtual std::int64_t step() const;
  virtual void set_step(std::int64_t step);
  void set_learning_rate(float learning_rate);
  /// Sets the learning rate of the steps and replays that are queued on `stream` from now on.
  void set_learning_rate(Stream& stream, float learning_rate);

  /// The width of each feature's table.
  const std::vector<int>& dims() const;
  /// Whether a pipeline may prefetch during training. It may not if the module has a cache without
  /// locks, since a prefetch would push out the rows of the batch in training.
  bool can_prefetch_ahead() const;

 protected:
  explicit EmbeddingModule(std::unique_ptr<ModuleTables> tables);
  EmbeddingModule(EmbeddingModule&&) noexcept;
  EmbeddingModule& operator=(EmbeddingModule&&) noexcept;

  /// Ends the batches whose contexts have been dropped.
  void release_dropped(Stream& stream);

  std::unique_ptr<ModuleTables> tables_;  ///< All that differs between the kinds of module.

 private:
  /// Checks the stream of a call, and returns the number of its capture, or 0. Batches that were
  /// left over from another capture end here.
  std::uint64_t begin_call(Stream& stream);
  /// Does `prefetch`. If the batch will have ended when the caller's call returns, `is_brief` says
  /// so.
  BatchContext begin_batch(Stream& stream, const JaggedView& batch, bool is_brief);
  /// Readies the module for a batch in a capture, or throws if that cannot be replayed rightly.
  void prepare_capture(Stream& stream, const JaggedView& batch);
  ModuleBatch& own(const BatchContext& context) const;
  void end_last(Stream* stream);
  void end_all(Stream* stream);

  BatchContext last_;  ///< The batch of the short form's last `forward`.
  std::int64_t prefetches_ = 0;
  std::int64_t step_ = 0;
  bool is_training_ = true;
};

/// A module whose rows all lie in this process: a dense, key-value or managed-collision one.
class LocalEmbedding : public EmbeddingModule {
 public:
  /// Adds the module's part of each table to the checkpoint. Call it between steps.
  void save(Stream& stream, CheckpointWriter& checkpoint);
  /// Replaces all rows with the module's part of the checkpoint's, however many parts were saved.
  /// It also takes the saved step, and releases all batches.
  void load(Stream& stream, const Checkpoint& checkpoint);

  // These are for embsim's sharded collection, whose modules hold slices of tables.
  explicit LocalEmbedding(std::unique_ptr<LocalTables> tables);
  LocalTables& local_tables() const;

 protected:
  // Moving through this base could put one kind of tables into another kind of module.
  LocalEmbedding(LocalEmbedding&&) noexcept = default;
  LocalEmbedding& operator=(LocalEmbedding&&) noexcept = default;
};

}  // namespace embsim
