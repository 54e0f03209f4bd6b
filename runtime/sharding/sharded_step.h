#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/sharding/gradient_reducer.h"
#include "runtime/sharding/output_dist.h"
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
  ShardedEmbedding::State& tables_;
  bool is_training_ = true;
  InputDistSend send_;
  InputDistRecv recv_;
  /// The batch in each group's module, from the prefetch to the update.
  std::vector<BatchContext> contexts_;
  /// Each group's update, or null if its module's `backward` does that.
  std::vector<std::unique_ptr<ReducedUpdate>> updates_;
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

  // Only collectives use the members below, so no two batches use them at once.
  OutputDist output_dist{layout, ranks};
  GradientReducer reducer{layout, ranks};
  /// The host's copies of a batch's output and of the shards' rows, if those lie on a device.
  std::vector<float> staged_output, staged_rows;
  CollectiveBytes bytes;  ///< What this rank has sent so far.
};

}  // namespace embsim
