#pragma once

#include <vector>

#include "core/staging.h"
#include "runtime/sharding/layout.h"
#include "runtime/tables/tbe/dense_tables.h"

namespace embsim {

/// The gradient of each distinct row that a batch looked up in one shard.
struct RowGradients {
  Shard shard;
  std::vector<Row> rows{};      ///< The rows in the order of their first lookups.
  std::vector<float> values{};  ///< The shard's columns of each row's gradient.
  /// The mean square of each row's gradient over all slices, under `Reduction::squares`.
  std::vector<float> mean_squares{};
};

/// One batch's update of a group whose shards need more than their own gradients. The fused
/// backward sums a row's gradient and applies it in one go, so here those are two steps, and
/// `GradientReducer` works between them.
class ReducedUpdate {
 public:
  ReducedUpdate(const ShardLayout::Group& group, LocalEmbedding& module);

  ShardLayout::Reduction reduction() const { return group_.reduction; }

  /// Sums the gradient of the group's output, which is on the host, into `shards`. Uses no table.
  void sum(const JaggedBatch& batch, const float* grad_output);
  /// Stands for the module's `backward` of the batch, but updates the rows by `shards`.
  void apply(Stream& stream, const BatchContext& context, View<const float> grad_output,
             View<float> grad_per_sample_weights);

  std::vector<RowGradients> shards;

 private:
  /// Joins the shards' rows into `rows_`, a bag each, and their gradients into `gradients_`.
  void list_rows();
  /// Adds the mean squares to Adagrad's state, and divides `gradients_` as Adagrad would.
  void scale_by_history(Stream& stream);

  const ShardLayout::Group& group_;
  LocalEmbedding& module_;
  DenseTables& tables_;
  std::vector<TrainedTable> stateless_;  ///< The module's tables as SGD takes them.
  JaggedBatch rows_;
  std::vector<float> gradients_;
  DenseBatch batch_{tables_};  ///< The module's copy of `rows_`.
  StagedBatch staged_rows_{tables_.backend};
  StagedArray staged_values_{tables_.backend};
  Buffer<float> history_{tables_.backend};
};

}  // namespace embsim
