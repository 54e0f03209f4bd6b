#include "runtime/sharding/sharded_step.h"

#include "core/ops/preconditions.h"
#include "core/staging.h"

namespace embsim {
namespace {

/// A batch's array where the host can read it.
ConstAnyView on_host(Stream& stream, ConstAnyView values, std::vector<std::byte>& room) {
  if (values.memory() == Memory::host) return values;
  room = to_host(
      stream, View(static_cast<const std::byte*>(values.data()), values.bytes(), values.memory()));
  return {room.data(), values.size(), values.dtype()};
}

}  // namespace

ShardedStep::ShardedStep(ShardedEmbedding::State& tables)
    : tables_(tables),
      send_(tables.layout),
      recv_(tables.layout, tables.ranks.rank(), tables.backend) {}

void ShardedStep::route(Stream& stream, const JaggedView& batch) {
  std::array<std::vector<std::byte>, 3> room;
  const ConstAnyView weights = on_host(stream, batch.per_sample_weights, room[2]);
  const JaggedView host{batch.shape,
                        on_host(stream, batch.indices, room[0]),
                        on_host(stream, batch.offsets, room[1]),
                        {static_cast<const float*>(weights.data()), weights.size()}};
  require_integers(host.indices, "indices");
  require_integers(host.offsets, "offsets");
  require_size(host.offsets.size(), host.shape.bags() + 1, "offsets");
  require_offsets(host.offsets, {host.indices.size()});
  require_countable(host.indices.size());
  if (weights.size() > 0) require_size(weights.size(), host.indices.size(), "per_sample_weights");
  send_.route(host, sent_sizes_, sent_ids_);
}

void ShardedStep::exchange_sizes() {
  const std::int64_t segments = std::ssize(tables_.layout.ranks[tables_.ranks.rank()].segments);
  received_sizes_.resize(tables_.ranks.ranks(), [&](int /*rank*/) { return segments; });
  tables_.bytes.exchange_sizes += static_cast<double>(sent_sizes_.bytes());
  sent_sizes_.exchange(tables_.ranks, received_sizes_);
}

void ShardedStep::exchange_ids() {
  recv_.expect(received_sizes_, received_ids_);
  tables_.bytes.exchange_ids += static_cast<double>(sent_ids_.bytes());
  sent_ids_.exchange(tables_.ranks, received_ids_);
}

void ShardedStep::regroup() { recv_.regroup(received_sizes_, received_ids_); }

void ShardedStep::prefetch(Stream& stream) {
  for (std::size_t g = 0; g < tables_.modules.size(); ++g)
    tables_.modules[g]->prefetch(stream, recv_.batch(g));
}

void ShardedStep::look_up(Stream& stream, bool ahead) {
  for (std::size_t g = 0; g < tables_.modules.size(); ++g)
    tables_.modules[g]->look_up(stream, recv_.batch(g), recv_.rows(g), ahead);
}

// All-to-all also stands for the reduce-scatter of row-wise tables, whose partial sums are added as
// they arrive, and on the way back for their all-gather.
void ShardedStep::exchange_output(Stream& stream, View<float> output) {
  recv_.pack_rows(stream, tables_.shard_rows);
  send_.size_rows(tables_.batch_rows);
  tables_.bytes.exchange_output += static_cast<double>(tables_.shard_rows.bytes());
  tables_.shard_rows.exchange(tables_.ranks, tables_.batch_rows);
  if (output.memory() == Memory::host)
    return send_.assemble(tables_.batch_rows, {output.begin(), output.end()});
  tables_.staged_rows.resize(output.size());
  send_.assemble(tables_.batch_rows, tables_.staged_rows);
  stream.copy(tables_.staged_rows, output);
}

void ShardedStep::exchange_gradients(Stream& stream, View<const float> grad_output) {
  require_view(stream, grad_output, send_.output_size(), "grad_output");
  if (grad_output.memory() != Memory::host)
    grad_output = tables_.staged_rows = to_host(stream, grad_output);
  send_.split({grad_output.begin(), grad_output.end()}, tables_.batch_rows);
  recv_.size_rows(tables_.shard_rows);
  tables_.bytes.exchange_gradients += static_cast<double>(tables_.batch_rows.bytes());
  tables_.batch_rows.exchange(tables_.ranks, tables_.shard_rows);
  recv_.unpack_rows(stream, tables_.shard_rows);
}

void ShardedStep::update(Stream& stream) {
  for (std::size_t g = 0; g < tables_.modules.size(); ++g)
    tables_.modules[g]->update(stream, recv_.batch(g), recv_.rows(g));
}

}  // namespace embsim
