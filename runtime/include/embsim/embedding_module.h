#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "embsim/backend.h"
#include "embsim/batch.h"
#include "embsim/table.h"

namespace embsim {

class Features;
struct ModuleBatch;

/// One batch on its way through a module, from its `prefetch` to its `backward`. Copies stand for
/// the same batch. One that is dropped after its `forward` is released by the next training batch.
class BatchContext {
 public:
  BatchContext() = default;
  /// The number of elements that its `forward` writes.
  std::int64_t output_size() const;

  // For embsim's modules.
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
  EmbeddingModule(const EmbeddingModule&) = delete;
  EmbeddingModule& operator=(const EmbeddingModule&) = delete;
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
  /// Releases the batch of the last such call. This batch must be the first that was prefetched and
  /// not yet looked up; if there is none, it is prefetched now.
  void forward(Stream& stream, const JaggedView& batch, AnyView output);
  void backward(Stream& stream, ConstAnyView grad_output, View<float> grad_per_sample_weights = {});
  /// Ends the last `forward` without a `backward`, if it has not ended.
  void release(Stream& stream) { end_last(&stream); }
  /// Ends every batch, the prefetched ones too, as after a bad one.
  void release_all(Stream& stream) { end_all(&stream); }
  // The same without a stream. A key-value table then skips an eviction that is due.
  void release(const BatchContext& context) { end(nullptr, own(context)); }
  void release() { end_last(nullptr); }
  void release_all() { end_all(nullptr); }

  /// From now on, batches only read: they admit, count, evict and step nothing, and have no
  /// `backward`. Training batches that are on their way stay as they are.
  void eval() { train(false); }
  void train(bool is_training = true) { is_training_ = is_training; }
  bool is_training() const { return is_training_; }

  /// The training batches that were looked up so far. Adam and LAMB take that for their step, as in
  /// FBGEMM.
  virtual std::int64_t step() const { return step_; }
  virtual void set_step(std::int64_t step);
  virtual void set_learning_rate(float learning_rate) = 0;

  /// By feature, the width of its table.
  const std::vector<int>& dims() const;
  /// False if it has a cache that does not lock a batch's lines, so that a pipeline which
  /// prefetches during training would push that batch's rows out.
  virtual bool can_prefetch_ahead() const { return true; }

 protected:
  EmbeddingModule(const Backend& backend, const std::vector<TableSpec>& tables,
                  const std::vector<int>& feature_table_map);
  EmbeddingModule(EmbeddingModule&&) noexcept;
  EmbeddingModule& operator=(EmbeddingModule&&) noexcept;

  void require_backend(const Stream& stream) const;
  /// Ends the batches whose contexts have been dropped.
  void release_dropped(Stream& stream);
  /// The training batches that have not ended, in no set order.
  std::vector<ModuleBatch*> batches_in_training() const;

 private:
  // What each kind of module does with a batch, whose features are in its own order by now.
  virtual std::shared_ptr<ModuleBatch> make_batch(const Backend& backend) = 0;
  virtual void do_prefetch(Stream& stream, const JaggedView& batch, ModuleBatch& own) = 0;
  /// Takes a prefetched batch again, for the short form. Throws if it is another batch.
  virtual void do_take_again(Stream& stream, const JaggedView& batch, ModuleBatch& own) = 0;
  virtual void do_forward(Stream& stream, ModuleBatch& own, AnyView output) = 0;
  virtual void do_backward(Stream& stream, ModuleBatch& own, ConstAnyView grad_output,
                           View<float> grad_per_sample_weights) = 0;
  /// The stream may be null.
  virtual void do_release(Stream* stream, ModuleBatch& own, bool was_looked_up) = 0;

  ModuleBatch& own(const BatchContext& context) const;
  void end(Stream* stream, ModuleBatch& batch);
  void end_last(Stream* stream);
  void end_all(Stream* stream);

  const Backend* backend_;
  std::unique_ptr<Features> features_;
  std::vector<std::shared_ptr<ModuleBatch>> batches_;  ///< Those that have ended are used again.
  BatchContext last_;                                  ///< The short form's.
  std::int64_t prefetches_ = 0;
  std::int64_t step_ = 0;
  bool is_training_ = true;
};

}  // namespace embsim
