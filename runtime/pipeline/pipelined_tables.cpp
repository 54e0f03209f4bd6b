#include "runtime/pipeline/pipelined_tables.h"

#include <algorithm>
#include <numeric>

#include "core/ops/operator_table.h"
#include "runtime/sharding/sharded_step.h"
#include "runtime/tables/tbe/embedding_state.h"

namespace embsim {
namespace {

constexpr const char* kRunsAhead = "fills the cache while another batch is in training";

class PipelinedCollection final : public PipelinedTables {
 public:
  PipelinedCollection(ShardedEmbedding& tables, const PipelineLookup& lookup, bool late,
                      const Schedule& schedule, const Backend& backend)
      : PipelinedTables(lookup, late, schedule, backend, Role::exchange_output,
                        Role::exchange_gradients),
        tables_(tables) {
    const ShardLayout& layout = tables.state().layout;
    for (int f = 0; f < layout.features(); ++f) dims_.push_back(layout.table_of(f).dim);
    while (std::ssize(steps_) < schedule.slots()) steps_.emplace_back(tables.state());
    if (runs_ahead(schedule) && !layout.plan.prefetch_pipeline)
      throw Error(schedule.name, kRunsAhead, "set the collection's prefetch_pipeline");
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

 private:
  std::int64_t output_size(const JaggedView& ids) const override {
    return tables_.output_size(ids);
  }

  void work(const Call& call) override {
    ShardedStep& step = steps_[call.slot];
    switch (call.role) {
      case Role::route:
        return step.route(call.stream, call.ids);
      case Role::exchange_sizes:
        return step.exchange_sizes();
      case Role::exchange_ids:
        return step.exchange_ids();
      case Role::regroup:
        return step.regroup();
      case Role::prefetch:
        return step.prefetch(call.stream);
      case Role::lookup:
        return step.look_up(call.stream, call.ahead);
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

  ShardedEmbedding& tables_;
  std::deque<ShardedStep> steps_;  ///< By slot.
};

}  // namespace

class PipelinedModule final : public PipelinedTables {
 public:
  PipelinedModule(TableBatchedEmbedding& tables, const PipelineLookup& lookup, bool late,
                  const Schedule& schedule, const Backend& backend)
      : PipelinedTables(lookup, late, schedule, backend, Role::lookup, Role::update),
        tables_(tables) {
    const auto& state = *tables.state_;
    for (const int table : state.options.feature_table_map)
      dims_.push_back(state.options.tables[table].dim);
    if (runs_ahead(schedule) && state.cache && !state.options.cache.prefetch_pipeline)
      throw Error(schedule.name, kRunsAhead, kNeedsPipeline);
  }
  ~PipelinedModule() override { tables_.release_all(); }

 private:
  std::int64_t output_size(const JaggedView& ids) const override {
    return tables_.output_size(ids);
  }

  void work(const Call& call) override {
    if (call.role == Role::prefetch) tables_.prefetch(call.stream, call.ids);
    if (call.role == Role::lookup)
      call.ahead ? tables_.forward_ahead(call.stream, call.ids, call.output)
                 : tables_.forward(call.stream, call.ids, call.output);
    if (call.role == Role::lookup && !trains()) tables_.release();
    if (call.role == Role::update)
      tables_.backward(call.stream, call.grad_output, call.weight_gradients);
  }

  TableBatchedEmbedding& tables_;
};

std::unique_ptr<PipelinedTables> PipelinedTables::make(const PipelineLookup& lookup, bool late,
                                                       const Schedule& schedule,
                                                       const Backend& backend) {
  if (auto* const* sharded = std::get_if<ShardedEmbedding*>(&lookup.tables))
    return std::make_unique<PipelinedCollection>(**sharded, lookup, late, schedule, backend);
  return std::make_unique<PipelinedModule>(*std::get<TableBatchedEmbedding*>(lookup.tables), lookup,
                                           late, schedule, backend);
}

PipelinedTables::PipelinedTables(const PipelineLookup& lookup, bool late, const Schedule& schedule,
                                 const Backend& backend, Role gives_output, Role takes_gradient)
    : input_(lookup.input),
      late_(late),
      trains_(schedule.has(Role::update)),
      wants_weight_gradients_(lookup.weight_gradients),
      gives_output_(gives_output),
      takes_gradient_(takes_gradient) {
  while (std::ssize(rooms_) < schedule.slots()) rooms_.emplace_back(backend);
}

bool PipelinedTables::runs_ahead(const Schedule& schedule) const {
  return !late_ && schedule.locks_lines();
}

void PipelinedTables::work_in_turn(Call call, bool stale_ok) {
  const std::lock_guard lock(turn_);
  if (last_turn_) last_turn_->stream_wait(call.stream);
  if (call.role == Role::lookup && trains_) call.ahead = awaiting_update_++ > 0 && stale_ok;
  if (call.role == Role::update) --awaiting_update_;
  work(call);
  if (const auto record = call.stream.backend().operators().record_event)
    last_turn_ = record(call.stream);
}

void PipelinedTables::run(Role role, bool stale_ok, Stream& stream, const BackendBatch& ids,
                          std::size_t slot, PipelineBatch::Lookup& views) {
  Room& room = rooms_[slot];
  const bool expands = ids.inverse_indices.size() > 0;
  const Expansion expansion{ids.shape, ids.inverse_indices.view(), dims_};
  Call call{role, /*ahead=*/false, stream, ids.view(), slot, {}, {}, {}};
  if (role == gives_output_)
    call.output = (expands ? room.pooled : room.output).resize(output_size(call.ids));
  if (role == takes_gradient_) {
    if (expands)
      expand_pooled_backward(stream, expansion, room.grad_output.view(),
                             room.grad_pooled.resize(room.pooled.size()));
    call.grad_output = (expands ? room.grad_pooled : room.grad_output).view();
    call.weight_gradients = room.weight_gradients.view();
  }

  role == Role::prefetch || role == Role::lookup || role == Role::update
      ? work_in_turn(call, stale_ok)
      : work(call);

  if (role != gives_output_) return;
  if (expands) {
    const std::int64_t samples = ids.inverse_indices.size() / ids.shape.features();
    expand_pooled(
        stream, expansion, call.output,
        room.output.resize(samples * std::reduce(dims_.begin(), dims_.end(), std::int64_t{0})));
  }
  views = {
      room.output.view(), room.grad_output.resize(room.output.size()),
      room.weight_gradients.resize(wants_weight_gradients_ ? ids.per_sample_weights.size() : 0)};
}

}  // namespace embsim
