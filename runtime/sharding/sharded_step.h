#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/sharding/input_dist_recv.h"
#include "runtime/tables/module_tables.h"

namespace embsim {

/// One batch's way through a sharded collection. The functions from `route` to `update` are the
/// pipeline's stages of those names, in their order.
class ShardedStep {
 public:
  explicit ShardedStep(ShardedEmbedding::State& tables);

  void route(Stream& stream, const JaggedView& batch, bool is_training);
  void exchange_sizes();
  void exchange_ids();
  void regroup() { recv_.regroup(); }
  void prefetch(Stream& stream);
  /// Looks the batch up in this rank's shards. Prefetches first, if that stage was left out.
  void look_up(Stream& stream);
  void exchange_output(Stream& stream, View<float> output);
  void exchange_gradients(Stream& stream, View<const float> grad_output);
  /// Updates this rank's shards. With `grad_per_sample_weights`, the gradients of the ids' weights
  /// also go back to their ranks. All ranks must then give a view, which is empty on a rank that
  /// wants no gradients.
  void update(Stream& stream, std::optional<View<float>> grad_per_sample_weights = {});
  /// Ends the batch without an update. The stream may be null.
  void release(Stream* stream);

  /// Sets the step that the optimizer takes for this batch's update.
  void set_step(std::int64_t step) const;

  /// The batch that was routed.
  const JaggedBatch& batch() const { return send_.batch(); }

 private:
  /// A lone rank on the host reads and writes its modules' rows in place, and exchanges nothing.
  bool has_rows_at_hand() const;

  ShardedEmbedding::State& tables_;
  bool is_training_ = true;
  InputDistSend send_;
  InputDistRecv recv_;
  /// The batch in each group's module, from the prefetch to the update.
  std::vector<BatchContext> contexts_;
};

/// One rank's shards of a sharded collection.
struct ShardedEmbedding::State final : ModuleTables {
  State(Stream& stream, Communicator& communicator, ShardLayout own);

  std::shared_ptr<ModuleBatch> make_batch() override;
  void set_learning_rate(float learning_rate) override;
  bool can_prefetch_ahead() const override { return layout.plan.prefetch_pipeline; }

  Communicator& ranks;
  const ShardLayout layout;
  /// A module for each of the rank's groups.
  std::vector<std::unique_ptr<LocalEmbedding>> modules;

  // Only collectives use the buffers below, so no two batches use them at once.
  AllToAllBuffer<float> shard_rows, batch_rows;
  std::vector<float> staged_rows;  ///< The host's copy of rows that lie on a device.
  CollectiveBytes bytes;           ///< What this rank has sent so far.
};

}  // namespace embsim
