#include "runtime/pipeline/pipelined_tables.h"

#include <absl/cleanup/cleanup.h>

#include <numeric>

#include "core/ops/operator_table.h"

namespace embsim {

PipelinedTables::PipelinedTables(PipelineLookup lookup, bool late, const Schedule& schedule,
                                 const Backend& backend)
    : lookup_(std::move(lookup)),
      late_(late),
      trains_(schedule.has(Role::update)),
      evaluates_(schedule.evaluates()) {
  if (!late && schedule.locks_lines() && !lookup_.tables->can_prefetch_ahead())
    throw Error(schedule.name, "fills the cache while another batch is in training",
                "set prefetch_pipeline in the tables' options");
  while (std::ssize(slots_) < schedule.slots()) slots_.emplace_back(backend);

  auto* sharded = dynamic_cast<ShardedEmbedding*>(lookup_.tables);
  if (sharded == nullptr) return;
  while (steps_.size() < slots_.size()) steps_.emplace_back(sharded->state());
  if (lookup_.weight_gradients)
    throw Error("weight_gradients", "are not offered for sharded tables", "leave them out");
  for (const Role role : {Role::route, Role::exchange_sizes, Role::exchange_ids, Role::regroup,
                          Role::exchange_output, Role::exchange_gradients}) {
    if (role != Role::exchange_gradients || trains_)
      schedule.require(schedule.stage_of(role), "which sharded tables need");
  }
}

PipelinedTables::~PipelinedTables() {
  for (ShardedStep& step : steps_) step.release(nullptr);
  if (steps_.empty()) lookup_.tables->release_all();
}

void PipelinedTables::work_on_shards(Role role, Stream& stream, const JaggedView& ids,
                                     const Slot& slot, ShardedStep& step) const {
  if (role == Role::route) step.route(stream, ids, !evaluates_ && lookup_.tables->is_training());
  if (role == Role::exchange_sizes) step.exchange_sizes();
  if (role == Role::exchange_ids) step.exchange_ids();
  if (role == Role::regroup) step.regroup();
  if (role == Role::prefetch) step.prefetch(stream);
  if (role == Role::lookup) step.look_up(stream);
  if (role == Role::lookup && !trains_) step.release(&stream);
  if (role == Role::exchange_output) step.exchange_output(stream, slot.pooled.view());
  if (role == Role::exchange_gradients) step.exchange_gradients(stream, slot.grad_pooled.view());
  if (role == Role::update) step.update(stream);
}

void PipelinedTables::work_on_module(Role role, Stream& stream, const JaggedView& ids,
                                     Slot& slot) const {
  EmbeddingModule& tables = *lookup_.tables;
  if (role == Role::prefetch || (role == Role::lookup && !slot.context)) {
    const absl::Cleanup restore_mode = [&tables, mode = tables.is_training()] {
      tables.train(mode);
    };
    if (evaluates_) tables.eval();
    slot.context = tables.prefetch(stream, ids);
  }
  if (role == Role::lookup) tables.forward(stream, *slot.context, slot.pooled.view());
  if (role == Role::update)
    tables.backward(stream, *slot.context, slot.grad_pooled.view(), slot.weight_gradients.view());
  if (role != (trains_ ? Role::update : Role::lookup)) return;
  tables.release(stream, *slot.context);
  slot.context.reset();
}

void PipelinedTables::run(const Stage& stage, Stream& stream, const PipelineBatch& batch,
                          std::size_t slot_number, PipelineBatch::Lookup& views) {
  const Role role = stage.role;
  const bool follows_backward = role == Role::exchange_gradients || role == Role::update;
  if (!follows_backward && !(serves_lookups(role) && stage.late == late_)) return;
  Slot& slot = slots_[slot_number];
  const BackendBatch& ids = batch.ids.at(lookup_.input);
  const std::vector<int>& dims = lookup_.tables->dims();
  const Expansion expansion{ids.shape, ids.inverse_indices.view(), dims};
  const bool expands = ids.inverse_indices.size() > 0;
  const bool is_sharded = !steps_.empty();
  const bool gives_output = role == (is_sharded ? Role::exchange_output : Role::lookup);
  if (gives_output) slot.pooled.resize(lookup_.tables->output_size(ids.view()));
  if (expands && role == (is_sharded ? Role::exchange_gradients : Role::update))
    expand_pooled_backward(stream, expansion, slot.grad_expanded.view(), slot.grad_pooled.view());

  {
    std::unique_lock turn(turn_, std::defer_lock);
    if (role == Role::prefetch || role == Role::lookup || role == Role::update) turn.lock();
    if (turn && last_turn_) last_turn_->stream_wait(stream);
    if (is_sharded) {
      work_on_shards(role, stream, ids.view(), slot, steps_[slot_number]);
    } else {
      work_on_module(role, stream, ids.view(), slot);
    }
    if (const auto record = stream.backend().operators().record_event; turn && record != nullptr)
      last_turn_ = record(stream);
  }

  if (!gives_output) return;
  views = {
      slot.pooled.view(), slot.grad_pooled.resize(slot.pooled.size()),
      slot.weight_gradients.resize(lookup_.weight_gradients ? ids.per_sample_weights.size() : 0)};
  if (!expands) return;
  const std::int64_t samples = ids.inverse_indices.size() / ids.shape.features();
  const std::int64_t size = samples * std::reduce(dims.begin(), dims.end(), std::int64_t{0});
  expand_pooled(stream, expansion, slot.pooled.view(), slot.expanded.resize(size));
  views.output = slot.expanded.view();
  views.grad_output = slot.grad_expanded.resize(size);
}

}  // namespace embsim
