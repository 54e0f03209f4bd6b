#include "runtime/sharding/reduced_update.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace embsim {

ReducedUpdate::ReducedUpdate(const ShardLayout::Group& group, LocalEmbedding& module)
    : group_(group), module_(module), tables_(static_cast<DenseTables&>(module.local_tables())) {
  for (const Shard& shard : group.shards) shards.push_back({shard});
  for (const TrainedTable& table : tables_.trained)
    stateless_.push_back({table.weights, table.dim});
  batch_.is_training = false;  // The rows stay where they are, in the cache or not.
}

void ReducedUpdate::sum(const JaggedBatch& batch, const float* grad_output) {
  const float clip = tables_.optimizer.max_gradient;
  std::vector<absl::flat_hash_map<Row, std::size_t>> places(shards.size());
  for (RowGradients& shard : shards) {
    shard.rows.clear();
    shard.values.clear();
  }
  const BatchShape& shape = batch.shape;
  for (int rank = 0; rank < shape.ranks(); ++rank) {
    for (int f = 0; f < shape.features(); ++f) {
      const int s = group_.shard_of_segment[f];
      auto& [shard, rows, values, mean_squares] = shards[s];
      for (auto bag = shape.first_bag(f, rank); bag < shape.first_bag(f, rank + 1); ++bag) {
        for (auto i = batch.offsets[bag]; i < batch.offsets[bag + 1]; ++i) {
          const auto [place, is_new] = places[s].try_emplace(batch.indices[i], values.size());
          if (is_new) {
            rows.push_back(batch.indices[i]);
            values.resize(values.size() + shard.dim);
          }
          const float weight = batch.per_sample_weights.empty() ? 1 : batch.per_sample_weights[i];
          float* total = &values[place->second];
          for (int c = 0; c < shard.dim; ++c)
            total[c] += weight * std::clamp(grad_output[c], -clip, clip);
        }
        grad_output += shard.dim;
      }
    }
  }
}

void ReducedUpdate::list_rows() {
  rows_.indices.clear();
  gradients_.clear();
  std::vector<std::vector<std::int64_t>> bags;
  for (int before = -1; const int s : group_.shard_of_segment) {
    // The first of a shard's features has all its rows.
    const bool is_first = std::exchange(before, s) != s;
    bags.push_back({is_first ? std::ssize(shards[s].rows) : 0});
    if (!is_first) continue;
    rows_.indices.insert(rows_.indices.end(), shards[s].rows.begin(), shards[s].rows.end());
    gradients_.insert(gradients_.end(), shards[s].values.begin(), shards[s].values.end());
  }
  rows_.shape = BatchShape::variable(bags);
  rows_.offsets.resize(rows_.indices.size() + 1);
  std::iota(rows_.offsets.begin(), rows_.offsets.end(), 0);
}

// The state lies in the backend's memory. As a table of one column, the operators can reach it.
void ReducedUpdate::scale_by_history(Stream& stream) {
  std::vector<TrainedTable> states;
  std::vector<TableView> views;
  std::vector<float> negated;
  for (std::size_t s = 0; s < shards.size(); ++s) {
    states.push_back({tables_.trained[s].momentum1, 1});
    views.push_back({tables_.trained[s].momentum1, 1});
    std::ranges::transform(shards[s].mean_squares, std::back_inserter(negated), std::negate());
  }
  const JaggedView rows = staged_rows_.stage(stream, rows_.view());
  tbe_backward(stream, {states,
                        group_.shard_of_segment,
                        rows,
                        Pooling::sum,
                        staged_values_.stage(stream, negated),
                        {.learning_rate = 1}});
  tbe_forward(stream, {views, group_.shard_of_segment, rows}, history_.resize(std::ssize(negated)));

  const std::vector<float> history = history_.to_host(stream);
  auto squares = history.begin();
  for (auto gradient = gradients_.begin(); const RowGradients& shard : shards) {
    for (std::size_t row = 0; row < shard.rows.size(); ++row) {
      const float spread = std::sqrt(*squares++) + tables_.optimizer.eps;
      for (int c = 0; c < shard.shard.dim; ++c) *gradient++ /= spread;
    }
  }
}

void ReducedUpdate::apply(Stream& stream, const BatchContext& context,
                          View<const float> grad_output, View<float> grad_per_sample_weights) {
  auto& looked_up = static_cast<DenseBatch&>(*context.batch());
  Optimizer optimizer = tables_.optimizer;
  if (!grad_per_sample_weights.empty()) {
    const Optimizer frozen{
        .learning_rate = 0, .max_gradient = optimizer.max_gradient, .stochastic_rounding = false};
    looked_up.update(stream, stateless_, frozen, grad_output, grad_per_sample_weights);
  }
  list_rows();
  optimizer.max_gradient = Optimizer().max_gradient;  // `sum` has clipped each term.
  const bool is_scaled = reduction() == ShardLayout::Reduction::squares;
  if (is_scaled) {
    scale_by_history(stream);
    optimizer.type = OptimizerType::exact_sgd;
  }
  batch_.step = looked_up.step;
  batch_.prefetch(stream, rows_.view());
  batch_.update(stream, is_scaled ? stateless_ : tables_.trained, optimizer,
                staged_values_.stage(stream, gradients_));
  module_.release(stream, context);
}

}  // namespace embsim
