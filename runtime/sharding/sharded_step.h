#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/sharding/input_dist_recv.h"
#include "runtime/sharding/shard_module.h"

namespace embsim {

/// One batch's way through a sharded collection. Each function is the stage of that name, and they
/// come in this order.
class ShardedStep {
 public:
  explicit ShardedStep(ShardedEmbedding::State& tables);

  void route(Stream& stream, const JaggedView& batch);
  void exchange_sizes();
  void exchange_ids();
  void regroup();
  void prefetch(Stream& stream);
  /// If `ahead`, the batch before still awaits its update.
  void look_up(Stream& stream, bool ahead);
  void exchange_output(Stream& stream, View<float> output);
  void exchange_gradients(Stream& stream, View<const float> grad_output);
  void update(Stream& stream);

 private:
  ShardedEmbedding::State& tables_;
  InputDistSend send_;
  InputDistRecv recv_;
  AllToAllBuffer<InputDistSend::Sizes> sent_sizes_, received_sizes_;
  AllToAllBuffer<std::byte> sent_ids_, received_ids_;
};

struct ShardedEmbedding::State {
  State(Stream& stream, Communicator& communicator, ShardedEmbeddingOptions options);

  const Backend& backend;
  Communicator& ranks;
  const ShardLayout layout;
  std::vector<std::unique_ptr<ShardModule>> modules;  ///< By this rank's groups.

  // Only collectives use these, and so never two at once.
  AllToAllBuffer<float> shard_rows, batch_rows;
  std::vector<float> staged_rows;  ///< If the backend has memory of its own.
  CollectiveBytes bytes;           ///< This rank's.

  std::optional<ShardedStep> step;  ///< That of `forward`.
  bool awaits_backward = false;
};

}  // namespace embsim
