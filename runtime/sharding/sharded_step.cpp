#include "runtime/sharding/sharded_step.h"

#include "core/ops/preconditions.h"
#include "core/staging.h"

namespace embsim {

ShardedStep::ShardedStep(ShardedEmbedding::State& tables)
    : tables_(tables),
      send_(tables.layout),
      recv_(tables.layout, tables.ranks.rank(), tables.backend) {}

void ShardedStep::route(Stream& stream, const JaggedView& batch, bool is_training) {
  is_training_ = is_training;
  send_.route(stream, batch);
}

void ShardedStep::exchange_sizes() {
  tables_.bytes.exchange_sizes += static_cast<double>(send_.sizes.bytes());
  recv_.exchange_sizes(tables_.ranks, send_);
}

void ShardedStep::exchange_ids() {
  tables_.bytes.exchange_ids += static_cast<double>(send_.ids.bytes());
  recv_.exchange_ids(tables_.ranks, send_);
}

void ShardedStep::set_step(std::int64_t step) const {
  for (const BatchContext& context : contexts_) context.batch()->step = step;
}

void ShardedStep::prefetch(Stream& stream) {
  release(&stream);
  for (const auto& module : tables_.modules) {
    module->train(is_training_);
    contexts_.push_back(module->prefetch(stream, recv_.batch(contexts_.size())));
  }
}

void ShardedStep::look_up(Stream& stream) {
  if (contexts_.empty()) prefetch(stream);
  for (std::size_t g = 0; g < contexts_.size(); ++g)
    tables_.modules[g]->forward(stream, contexts_[g], recv_.rows(g));
}

bool ShardedStep::has_rows_at_hand() const {
  return tables_.ranks.ranks() == 1 && tables_.backend.memory() == Memory::host;
}

// All-to-all also stands for the reduce-scatter of row-wise tables, whose partial sums are added as
// they arrive, and on the way back for their all-gather.
void ShardedStep::exchange_output(Stream& stream, View<float> output) {
  tables_.bytes.exchange_output += static_cast<double>(recv_.rows().size() * sizeof(float));
  const float* rows = recv_.rows().data();
  if (!has_rows_at_hand()) {
    recv_.size_rows(tables_.shard_rows);
    recv_.copy_rows(stream, tables_.shard_rows, /*to_buffer=*/true);
    send_.size_rows(tables_.batch_rows);
    tables_.shard_rows.exchange(tables_.ranks, tables_.batch_rows);
    rows = tables_.batch_rows[0].data();
  }
  if (output.memory() == Memory::host) return send_.assemble(rows, {output.begin(), output.end()});
  tables_.staged_rows.resize(output.size());
  send_.assemble(rows, tables_.staged_rows);
  stream.copy(tables_.staged_rows, output);
}

void ShardedStep::exchange_gradients(Stream& stream, View<const float> grad_output) {
  require_view(stream, grad_output, tables_.features.output_size(batch().view()), "grad_output");
  if (grad_output.memory() != Memory::host)
    grad_output = tables_.staged_rows = to_host(stream, grad_output);
  const std::span gradients(grad_output.begin(), grad_output.end());
  if (has_rows_at_hand()) {
    tables_.bytes.exchange_gradients += static_cast<double>(recv_.rows().size() * sizeof(float));
    return send_.split(gradients, recv_.rows().data());
  }
  send_.size_rows(tables_.batch_rows);
  send_.split(gradients, tables_.batch_rows[0].data());
  recv_.size_rows(tables_.shard_rows);
  tables_.bytes.exchange_gradients += static_cast<double>(tables_.batch_rows.bytes());
  tables_.batch_rows.exchange(tables_.ranks, tables_.shard_rows);
  recv_.copy_rows(stream, tables_.shard_rows, /*to_buffer=*/false);
}

void ShardedStep::update(Stream& stream, std::optional<View<float>> grad_per_sample_weights) {
  std::vector<std::vector<float>> by_group;
  for (std::size_t g = 0; g < contexts_.size(); ++g) {
    const JaggedView own = recv_.batch(g);
    const Buffer<float> gradients(tables_.backend,
                                  grad_per_sample_weights ? own.per_sample_weights.size() : 0);
    tables_.modules[g]->backward(stream, contexts_[g], recv_.rows(g), gradients.view());
    if (grad_per_sample_weights)
      by_group.emplace_back(gradients.to_host(stream)).resize(own.indices.size());
  }
  contexts_.clear();
  if (!grad_per_sample_weights) return;
  recv_.pack_by_id(by_group, tables_.shard_rows);
  send_.size_by_id(tables_.batch_rows);
  tables_.shard_rows.exchange(tables_.ranks, tables_.batch_rows);
  if (grad_per_sample_weights->empty()) return;
  tables_.staged_rows.assign(grad_per_sample_weights->size(), 0);
  send_.add_by_id(tables_.batch_rows, tables_.staged_rows);
  stream.copy(tables_.staged_rows, *grad_per_sample_weights);
}

void ShardedStep::release(Stream* stream) {
  for (std::size_t g = 0; g < contexts_.size(); ++g) {
    EmbeddingModule& module = *tables_.modules[g];
    if (stream != nullptr) {
      module.release(*stream, contexts_[g]);
    } else {
      module.release(contexts_[g]);
    }
  }
  contexts_.clear();
}

}  // namespace embsim
