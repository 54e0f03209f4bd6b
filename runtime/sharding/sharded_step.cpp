#include "runtime/sharding/sharded_step.h"

#include "core/ops/preconditions.h"

namespace embsim {
namespace {

/// The values themselves if they are on the host, and otherwise room for them in `staging`.
template <class Float>
View<Float> room_on_host(View<Float> values, std::vector<float>& staging) {
  if (values.memory() == Memory::host) return values;
  staging.resize(values.size());
  return staging;
}

/// The values themselves if they are on the host, and otherwise a copy in `staging`.
template <class Float>
View<Float> on_host(Stream& stream, View<Float> values, std::vector<float>& staging) {
  const View<Float> room = room_on_host(values, staging);
  if (values.memory() != Memory::host) stream.copy(values, View<float>(staging));
  return room;
}

}  // namespace

ShardedStep::ShardedStep(ShardedEmbedding::State& tables)
    : tables_(tables),
      send_(tables.layout, tables.ranks.rank()),
      recv_(tables.layout, tables.ranks.rank(), tables.backend) {
  for (const ShardLayout::Group* group : tables.layout.groups_of(tables.ranks.rank())) {
    LocalEmbedding& module = *tables.modules[updates_.size()];
    updates_.push_back(group->reduction == ShardLayout::Reduction::none
                           ? nullptr
                           : std::make_unique<ReducedUpdate>(*group, module));
  }
}

void ShardedStep::route(Stream& stream, const JaggedView& batch, bool is_training) {
  is_training_ = is_training;
  send_.route(stream, batch);
}

void ShardedStep::exchange_sizes() {
  tables_.bytes.exchange_sizes += static_cast<double>(recv_.exchange_sizes(tables_.ranks, send_));
}

void ShardedStep::exchange_ids() {
  tables_.bytes.exchange_ids += static_cast<double>(recv_.exchange_ids(tables_.ranks, send_));
}

void ShardedStep::set_step(std::int64_t step) const {
  for (const BatchContext& context : contexts_) context.batch()->step = step;
}

void ShardedStep::prefetch(Stream& stream) {
  release(&stream);
  for (const auto& module : tables_.modules) {
    module->train(is_training_);
    contexts_.push_back(module->prefetch(stream, recv_.batch(contexts_.size()).view()));
  }
}

void ShardedStep::look_up(Stream& stream) {
  if (contexts_.empty()) prefetch(stream);
  for (std::size_t g = 0; g < contexts_.size(); ++g)
    tables_.modules[g]->forward(stream, contexts_[g], recv_.part_of(recv_.rows(), g));
}

void ShardedStep::exchange_output(Stream& stream, View<float> output) {
  const View<float> rows = on_host(stream, recv_.rows(), tables_.staged_rows);
  const View<float> assembled = room_on_host(output, tables_.staged_output);
  tables_.bytes.exchange_output += static_cast<double>(
      tables_.output_dist.forward(send_, recv_, rows.data(), {assembled.begin(), assembled.end()}));
  if (output.memory() != Memory::host) stream.copy(assembled, output);
}

void ShardedStep::exchange_gradients(Stream& stream, View<const float> grad_output) {
  require_view(stream, grad_output, tables_.features.output_size(batch().view()), "grad_output");
  const View<const float> given = on_host(stream, grad_output, tables_.staged_output);
  const View<float> rows = room_on_host(recv_.rows(), tables_.staged_rows);
  tables_.bytes.exchange_gradients += static_cast<double>(
      tables_.output_dist.backward(send_, recv_, {given.begin(), given.end()}, rows.data()));
  if (tables_.backend.memory() != Memory::host) stream.copy(rows, recv_.rows());
  for (std::size_t g = 0; g < updates_.size(); ++g) {
    if (updates_[g]) updates_[g]->sum(recv_.batch(g), recv_.part_of(rows, g).data());
  }
  tables_.bytes.all_reduce += static_cast<double>(tables_.reducer.reduce(updates_));
}

void ShardedStep::update(Stream& stream, std::optional<View<float>> grad_per_sample_weights) {
  std::vector<std::vector<float>> by_group;
  for (std::size_t g = 0; g < contexts_.size(); ++g) {
    const JaggedBatch& own = recv_.batch(g);
    const View<float> rows = recv_.part_of(recv_.rows(), g);
    const Buffer<float> gradients(tables_.backend,
                                  grad_per_sample_weights ? std::ssize(own.per_sample_weights) : 0);
    if (updates_[g]) {
      updates_[g]->apply(stream, contexts_[g], rows, gradients.view());
    } else {
      tables_.modules[g]->backward(stream, contexts_[g], rows, gradients.view());
    }
    if (grad_per_sample_weights)
      by_group.emplace_back(gradients.to_host(stream)).resize(own.indices.size());
  }
  contexts_.clear();
  if (!grad_per_sample_weights) return;
  AllToAllBuffer<float> sent, received;
  recv_.pack_by_id(by_group, sent);
  send_.size_by_id(received);
  sent.exchange(tables_.ranks, received);
  if (grad_per_sample_weights->empty()) return;
  std::vector<float> sums(grad_per_sample_weights->size());
  send_.add_by_id(received, sums);
  stream.copy(sums, *grad_per_sample_weights);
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
