#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/sharding/input_dist_recv.h"
#include "runtime/tables/module_tables.h"

namespace embsim {

/// One batch's way through a sharded collection. Each function is the stage of that name, and they
/// come in this order.
class ShardedStep {
 public:
  explicit ShardedStep(ShardedEmbedding::State& tables);

  void route(Stream& stream, const JaggedView& batch, bool is_training);
  void exchange_sizes();
  void exchange_ids();
  void regroup() { recv_.regroup(); }
  void prefetch(Stream& stream);
  /// Prefetches first, if that stage was left out.
  void look_up(Stream& stream);
  void exchange_output(Stream& stream, View<float> output);
  void exchange_gradients(Stream& stream, View<const float> grad_output);
  /// With `grad_per_sample_weights`, the gradients of the ids' weights also go back to their ranks.
  /// All ranks must then give one, though a rank that wants no gradients gives an empty view.
  void update(Stream& stream, std::optional<View<float>> grad_per_sample_weights = {});
  /// Ends the batch without an update. The stream may be null.
  void release(Stream* stream);

  /// Has the update count as that step.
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
  std::vector<BatchContext> contexts_;  ///< By group, from the prefetch to the update.
};

/// One rank's shards of a sharded collection.
struct ShardedEmbedding::State final : ModuleTables {
  State(Stream& stream, Communicator& communicator, ShardLayout own);

  std::shared_ptr<ModuleBatch> make_batch() override;
  void set_learning_rate(float learning_rate) override;
  bool can_prefetch_ahead() const override { return layout.plan.prefetch_pipeline; }

  Communicator& ranks;
  const ShardLayout layout;
  std::vector<std::unique_ptr<LocalEmbedding>>
      modules;  ///< A module for each of the rank's groups.

  // Only collectives use these, and so never two at once.
  AllToAllBuffer<float> shard_rows, batch_rows;
  std::vector<float> staged_rows;  ///< If the backend has memory of its own.
  CollectiveBytes bytes;           ///< This rank's.
};

}  // namespace embsim
