#include "runtime/pipeline/pipelined_tables.h"

#include <algorithm>
#include <numeric>

#include "core/operator_table.h"
#include "runtime/embedding_state.h"

namespace embsim {
namespace {

bool is_deduplicated(const BackendBatch& ids) { return ids.inverse_indices.size() > 0; }

}  // namespace

PipelinedTables::PipelinedTables(PipelineLookup lookup, bool late, const Schedule& schedule)
    : lookup_(std::move(lookup)), late_(late) {
  const auto& state = *lookup_.tables->state_;
  for (const int table : state.options.feature_table_map)
    dims_.push_back(state.options.tables[table].dim);
  const bool runs_ahead =
      schedule.has(Role::prefetch) || std::ranges::any_of(schedule.step, &Entry::stale_ok);
  if (runs_ahead && !late && state.cache && !state.options.cache.prefetch_pipeline)
    throw Error(schedule.name, "fills the cache while another batch is in training",
                kNeedsPipeline);
}

template <class Call>
void PipelinedTables::take_turn(Stream& stream, const Call& call) {
  const std::lock_guard lock(turn_);
  if (last_turn_) last_turn_->hold_back(stream);
  call(*lookup_.tables);
  if (const auto record = stream.backend().operators().record_event) last_turn_ = record(stream);
}

void PipelinedTables::prefetch(Stream& stream, const BackendBatch& ids) {
  take_turn(stream, [&](TableBatchedEmbedding& tables) { tables.prefetch(stream, ids.view()); });
}

PipelineBatch::Lookup PipelinedTables::look_up(Stream& stream, const BackendBatch& ids, bool ahead,
                                               Room& room) {
  Buffer<float>& pooled = is_deduplicated(ids) ? room.pooled : room.output;
  take_turn(stream, [&](TableBatchedEmbedding& tables) {
    pooled.resize(tables.output_size(ids.view()));
    ahead ? tables.forward_ahead(stream, ids.view(), pooled.view())
          : tables.forward(stream, ids.view(), pooled.view());
  });
  if (is_deduplicated(ids)) {
    const std::int64_t samples = ids.inverse_indices.size() / ids.shape.features();
    expand_pooled(
        stream, {ids.shape, ids.inverse_indices.view(), dims_}, pooled.view(),
        room.output.resize(samples * std::reduce(dims_.begin(), dims_.end(), std::int64_t{0})));
  }
  return {
      room.output.view(), room.grad_output.resize(room.output.size()),
      room.weight_gradients.resize(lookup_.weight_gradients ? ids.per_sample_weights.size() : 0)};
}

void PipelinedTables::update(Stream& stream, const BackendBatch& ids, Room& room) {
  View<float> gradient = room.grad_output.view();
  if (is_deduplicated(ids)) {
    gradient = room.grad_pooled.resize(room.pooled.size());
    expand_pooled_backward(stream, {ids.shape, ids.inverse_indices.view(), dims_},
                           room.grad_output.view(), gradient);
  }
  take_turn(stream, [&](TableBatchedEmbedding& tables) {
    tables.backward(stream, gradient, room.weight_gradients.view());
  });
}

}  // namespace embsim
