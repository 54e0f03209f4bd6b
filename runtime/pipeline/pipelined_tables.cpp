#include "runtime/pipeline/pipelined_tables.h"

#include <algorithm>
#include <numeric>

#include "core/ops/operator_table.h"
#include "runtime/sharding/sharded_step.h"

namespace embsim {
namespace {

class PipelinedCollection final : public PipelinedTables {
 public:
  PipelinedCollection(ShardedEmbedding& tables, const PipelineLookup& lookup, bool late,
                      const Schedule& schedule, const Backend& backend)
      : PipelinedTables(lookup, late, schedule, backend, Role::exchange_output,
                        Role::exchange_gradients) {
    while (std::ssize(steps_) < schedule.slots()) steps_.emplace_back(tables.state());
    if (lookup.weight_gradients)
      throw Error("weight_gradients", "are not offered for sharded tables", "leave them out");
    for (const Role role : {Role::route, Role::exchange_sizes, Role::exchange_ids, Role::regroup,
                            Role::exchange_output, Role::exchange_gradients}) {
      if (!schedule.has(role) && (role != Role::exchange_gradients || schedule.has(Role::update)))
        throw Error(schedule.name,
                    fmt::format("has no stage {}, which sharded tables need", name_of(role)),
                    "add it to the step");
    }
  }

  ~PipelinedCollection() override {
    for (ShardedStep& step : steps_) step.release(nullptr);
  }

 private:
  void work(const Call& call) override {
    ShardedStep& step = steps_[call.slot];
    switch (call.role) {
      case Role::route:
        return step.route(call.stream, call.ids, tables_.is_training());
      case Role::exchange_sizes:
        return step.exchange_sizes();
      case Role::exchange_ids:
        return step.exchange_ids();
      case Role::regroup:
        return step.regroup();
      case Role::prefetch:
        return step.prefetch(call.stream);
      case Role::lookup:
        step.look_up(call.stream);
        if (!trains()) step.release(&call.stream);
        return;
      case Role::exchange_output:
        return step.exchange_output(call.stream, call.output);
      case Role::exchange_gradients:
        return step.exchange_gradients(call.stream, call.grad_output);
      case Role::update:
        return step.update(call.stream);
      default:
        return;
    }
  }

  std::deque<ShardedStep> steps_;  ///< By slot.
};

/// The tables of one rank, for which the stages that distribute ids only wait.
class PipelinedModule final : public PipelinedTables {
 public:
  PipelinedModule(const PipelineLookup& lookup, bool late, const Schedule& schedule,
                  const Backend& backend)
      : PipelinedTables(lookup, late, schedule, backend, Role::lookup, Role::update),
        contexts_(schedule.slots()) {}
  ~PipelinedModule() override { tables_.release_all(); }

 private:
  void work(const Call& call) override {
    std::optional<BatchContext>& context = contexts_[call.slot];
    if (call.role == Role::prefetch || (call.role == Role::lookup && !context))
      context = tables_.prefetch(call.stream, call.ids);
    if (call.role == Role::lookup) tables_.forward(call.stream, *context, call.output);
    if (call.role == Role::update)
      tables_.backward(call.stream, *context, call.grad_output, call.weight_gradients);
    if (call.role != (trains() ? Role::update : Role::lookup)) return;
    tables_.release(call.stream, *context);
    context.reset();
  }

  std::vector<std::optional<BatchContext>> contexts_;  ///< By slot.
};

}  // namespace

std::unique_ptr<PipelinedTables> PipelinedTables::make(const PipelineLookup& lookup, bool late,
                                                       const Schedule& schedule,
                                                       const Backend& backend) {
  if (auto* sharded = dynamic_cast<ShardedEmbedding*>(lookup.tables))
    return std::make_unique<PipelinedCollection>(*sharded, lookup, late, schedule, backend);
  return std::make_unique<PipelinedModule>(lookup, late, schedule, backend);
}

PipelinedTables::PipelinedTables(const PipelineLookup& lookup, bool late, const Schedule& schedule,
                                 const Backend& backend, Role gives_output, Role takes_gradient)
    : tables_(*lookup.tables),
      input_(lookup.input),
      late_(late),
      trains_(schedule.has(Role::update)),
      wants_weight_gradients_(lookup.weight_gradients),
      gives_output_(gives_output),
      takes_gradient_(takes_gradient) {
  if (!late && schedule.locks_lines() && !tables_.can_prefetch_ahead())
    throw Error(schedule.name, "fills the cache while another batch is in training",
                "set prefetch_pipeline in the tables' options");
  while (std::ssize(rooms_) < schedule.slots()) rooms_.emplace_back(backend);
}

void PipelinedTables::work_in_turn(const Call& call) {
  const std::lock_guard lock(turn_);
  if (last_turn_) last_turn_->stream_wait(call.stream);
  work(call);
  if (const auto record = call.stream.backend().operators().record_event)
    last_turn_ = record(call.stream);
}

void PipelinedTables::run(Role role, Stream& stream, const BackendBatch& ids, std::size_t slot,
                          PipelineBatch::Lookup& views) {
  Room& room = rooms_[slot];
  const std::vector<int>& dims = tables_.dims();
  const bool expands = ids.inverse_indices.size() > 0;
  const Expansion expansion{ids.shape, ids.inverse_indices.view(), dims};
  Call call{role, stream, ids.view(), slot, {}, {}, {}};
  if (role == gives_output_)
    call.output = (expands ? room.pooled : room.output).resize(tables_.output_size(call.ids));
  if (role == takes_gradient_) {
    if (expands)
      expand_pooled_backward(stream, expansion, room.grad_output.view(),
                             room.grad_pooled.resize(room.pooled.size()));
    call.grad_output = (expands ? room.grad_pooled : room.grad_output).view();
    call.weight_gradients = room.weight_gradients.view();
  }

  role == Role::prefetch || role == Role::lookup || role == Role::update ? work_in_turn(call)
                                                                         : work(call);

  if (role != gives_output_) return;
  if (expands) {
    const std::int64_t samples = ids.inverse_indices.size() / ids.shape.features();
    expand_pooled(
        stream, expansion, call.output,
        room.output.resize(samples * std::reduce(dims.begin(), dims.end(), std::int64_t{0})));
  }
  views = {
      room.output.view(), room.grad_output.resize(room.output.size()),
      room.weight_gradients.resize(wants_weight_gradients_ ? ids.per_sample_weights.size() : 0)};
}

}  // namespace embsim
