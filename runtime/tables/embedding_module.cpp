#include "embsim/embedding_module.h"

#include <algorithm>

#include "core/async_stream.h"
#include "core/base/text.h"
#include "core/ops/padding.h"
#include "core/ops/preconditions.h"
#include "runtime/tables/module_tables.h"
#include "runtime/tables/raw_batch.h"

namespace embsim {
namespace {

using enum ModuleBatch::Stage;

bool has_ids_of(Stream& stream, const ModuleBatch& prefetched_batch, const JaggedView& batch) {
  require_integers(batch.indices, "indices");
  std::array<std::vector<RawId>, 2> ids;
  widen_to_host(stream, prefetched_batch.ids(), ids[0]);
  widen_to_host(stream, batch.indices, ids[1]);
  return ids[0] == ids[1];
}

/// Does some work on a batch that may have been rearranged. An error about one of its ids then
/// names that id's position in the batch that the caller gave.
template <class Work>
void blaming_given_ids(const ArrangedBatch& arranged, const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    constexpr std::string_view kPrefix = "indices[";
    if (!arranged.is_used || !error.place().starts_with(kPrefix)) throw;
    const std::size_t position = std::stoull(error.place().substr(kPrefix.size()));
    if (position >= arranged.positions.size()) throw;
    throw Error(fmt::format("indices[{}]", arranged.positions[position]), error.cause(),
                error.hint());
  }
}

/// The batch as the tables take it, which `room` holds if it had to be rewritten.
JaggedView arranged_for(const ModuleTables& tables, Stream& stream, const JaggedView& batch,
                        ArrangedBatch& room) {
  refuse_captured_padding(stream, batch);
  return tables.features.arrange(stream, tables.takes_padding ? batch : batch.trimmed(), room);
}

/// Notes how long the caller's batch was, for the gradients of its weights.
void note_length(const JaggedView& given, const JaggedView& arranged, ModuleBatch& batch) {
  batch.given_indices = arranged.is_padded() ? given.indices.size() : given.length();
  batch.padded_indices = given.indices.size();
}

/// Ends a batch, unless it has ended. The stream may be null.
void end_batch(Stream* stream, ModuleBatch& batch) {
  const ModuleBatch::Stage stage = std::exchange(batch.stage, ended);
  if (stage != ended) batch.release(stream, stage == looked_up);
}

/// Finds a batch that may be used again, or makes one. A capture takes the latest, whose buffers
/// have the sizes of the step that ran before it.
std::shared_ptr<ModuleBatch> unused_batch(ModuleTables& tables, bool is_capturing) {
  const std::shared_ptr<ModuleBatch>* latest = nullptr;
  for (const std::shared_ptr<ModuleBatch>& batch : tables.batches) {
    if (batch.use_count() > 1 || batch->stage != ended) continue;
    if (!is_capturing && batch->capture_id == 0) return batch;
    if (is_capturing && (latest == nullptr || batch->number > (*latest)->number)) latest = &batch;
  }
  return latest != nullptr ? *latest : tables.batches.emplace_back(tables.make_batch());
}

void require_same_capture(const ModuleBatch& batch, std::uint64_t capture_id, const char* call) {
  if (batch.capture_id == capture_id) return;
  throw Error(call,
              batch.capture_id == 0
                  ? "is being captured in a graph, but its batch began before that"
                  : "is not in the graph in which its batch began",
              "capture a batch's prefetch, forward and backward together");
}

}  // namespace

void ModuleTables::require_backend(const Stream& stream) const {
  require_owner(stream, backend, "module");
}

std::vector<ModuleBatch*> ModuleTables::batches_in_training() const {
  std::vector<ModuleBatch*> found;
  for (const std::shared_ptr<ModuleBatch>& batch : batches) {
    const bool is_held = batch->stage == looked_up && batch.use_count() > 1;
    if (batch->is_training && (batch->stage == prefetched || is_held)) found.push_back(batch.get());
  }
  return found;
}

void LocalTables::set_learning_rate(float learning_rate) {
  Optimizer changed = optimizer;
  changed.learning_rate = learning_rate;
  require_optimizer(changed);
  optimizer = changed;
}

std::int64_t BatchContext::output_size() const { return batch_ ? batch_->output_size : 0; }

EmbeddingModule::EmbeddingModule(std::unique_ptr<ModuleTables> tables)
    : tables_(std::move(tables)) {}
EmbeddingModule::EmbeddingModule(EmbeddingModule&&) noexcept = default;
EmbeddingModule& EmbeddingModule::operator=(EmbeddingModule&&) noexcept = default;
EmbeddingModule::~EmbeddingModule() = default;

BatchContext EmbeddingModule::prefetch(Stream& stream, const JaggedView& batch) {
  return begin_batch(stream, batch, /*is_brief=*/false);
}

BatchContext EmbeddingModule::begin_batch(Stream& stream, const JaggedView& batch, bool is_brief) {
  const std::uint64_t capture_id = begin_call(stream);
  if (capture_id != 0) prepare_capture(stream, batch);
  if (is_training_) release_dropped(stream);
  const std::shared_ptr<ModuleBatch> next = unused_batch(*tables_, capture_id != 0);

  const JaggedView arranged = arranged_for(*tables_, stream, batch, next->arranged);
  next->is_training = is_training_;
  next->is_brief = is_brief;
  next->output_size = tables_->features.output_size(arranged);
  note_length(batch, arranged, *next);
  blaming_given_ids(next->arranged, [&] { next->prefetch(stream, arranged); });
  tables_->features.remember_keys(batch);
  next->number = ++prefetches_;
  next->capture_id = capture_id;
  next->stage = prefetched;
  return BatchContext(next);
}

void EmbeddingModule::forward(Stream& stream, const BatchContext& context, AnyView output) {
  ModuleBatch& batch = own(context);
  require_same_capture(batch, begin_call(stream), "forward");
  if (batch.stage != prefetched)
    throw Error("forward", "the batch has been looked up or released already", "prefetch it again");
  require_floats(stream, output, batch.output_size, "output");
  batch.stage = failed;
  batch.step = tables_->device_steps ? BatchStep::kOnDevice : step() + 1;
  try {
    blaming_given_ids(batch.arranged, [&] { batch.forward(stream, output); });
  } catch (...) {
    if (batch.is_brief) end_batch(&stream, batch);  // The caller has no context to release.
    throw;
  }
  batch.stage = looked_up;
  if (batch.is_training) {
    ++step_;
  } else {
    end_batch(&stream, batch);
  }
}

void EmbeddingModule::backward(Stream& stream, const BatchContext& context,
                               ConstAnyView grad_output, View<float> grad_per_sample_weights) {
  ModuleBatch& batch = own(context);
  require_same_capture(batch, begin_call(stream), "backward");
  if (batch.stage != looked_up) throw no_forward_waits();
  grad_per_sample_weights =
      clear_padding(stream, grad_per_sample_weights, batch.padded_indices, batch.given_indices);
  if (!batch.arranged.is_used || grad_per_sample_weights.empty()) {
    batch.backward(stream, grad_output, grad_per_sample_weights);
  } else {
    // The gradients go back to the places of the given batch. Padding, and unused keys, get 0.
    require_view(stream, grad_per_sample_weights, batch.given_indices, "grad_per_sample_weights");
    const std::vector<std::int64_t>& positions = batch.arranged.positions;
    const Buffer<float> of_arranged(tables_->backend, std::ssize(positions));
    batch.backward(stream, grad_output, of_arranged.view());
    std::vector<float> of_given(batch.given_indices);
    for (std::size_t i = 0; const float gradient : of_arranged.to_host(stream))
      of_given[positions[i++]] += gradient;
    stream.copy(of_given, grad_per_sample_weights);
  }
  end_batch(&stream, batch);
}

void EmbeddingModule::release(Stream& stream, const BatchContext& context) {
  tables_->require_backend(stream);
  end_batch(&stream, own(context));
}

void EmbeddingModule::release(const BatchContext& context) { end_batch(nullptr, own(context)); }

std::int64_t EmbeddingModule::output_size(const JaggedView& batch) const {
  return tables_->features.output_size(batch);
}

void EmbeddingModule::forward(Stream& stream, const JaggedView& batch, AnyView output) {
  const std::uint64_t capture_id = begin_call(stream);
  require_floats(stream, output, output_size(batch), "output");
  std::shared_ptr<ModuleBatch> next;
  for (const std::shared_ptr<ModuleBatch>& waiting : tables_->batches) {
    if (waiting->stage == prefetched && waiting->is_training == is_training_ &&
        (!next || waiting->number < next->number))
      next = waiting;
  }
  if (next) {
    ArrangedBatch room;
    const JaggedView arranged = arranged_for(*tables_, stream, batch, room);
    // A context that the caller holds for another batch is left to the caller.
    if (next.use_count() > 2 && !has_ids_of(stream, *next, arranged)) {
      next.reset();
    } else {
      require_same_capture(*next, capture_id, "forward");
      next->take_again(stream, arranged);
      next->arranged = std::move(room);
      next->output_size = output.size();
      note_length(batch, arranged, *next);
    }
  }
  if (is_training_) end_last(&stream);
  const BatchContext context =
      next ? BatchContext(next) : begin_batch(stream, batch, /*is_brief=*/!is_training_);
  if (is_training_) last_ = context;
  forward(stream, context, output);
}

void EmbeddingModule::backward(Stream& stream, ConstAnyView grad_output,
                               View<float> grad_per_sample_weights) {
  if (!is_training_) throw Error("backward", "the module is evaluating", "call train first");
  if (last_.batch() == nullptr) throw no_forward_waits();
  backward(stream, last_, grad_output, grad_per_sample_weights);
  last_ = {};
}

std::int64_t EmbeddingModule::step() const {
  return tables_->device_steps ? tables_->device_steps->read().step : step_;
}

void EmbeddingModule::set_step(std::int64_t step) {
  if (step < 0)
    throw Error("step", fmt::format("{} is negative", step), "give the steps taken so far");
  if (DeviceSteps* on_device = tables_->device_steps.get()) {
    StepState state = on_device->read();
    state.step = step;
    on_device->write(state);
  }
  step_ = step;
  if (last_.batch() != nullptr) last_.batch()->step = step;
}

const std::vector<int>& EmbeddingModule::dims() const { return tables_->features.dims(); }

bool EmbeddingModule::can_prefetch_ahead() const { return tables_->can_prefetch_ahead(); }

void EmbeddingModule::set_learning_rate(float learning_rate) {
  tables_->set_learning_rate(learning_rate);
  if (DeviceSteps* on_device = tables_->device_steps.get()) {
    StepState state = on_device->read();
    state.learning_rate = learning_rate;
    on_device->write(state);
  }
}

void EmbeddingModule::set_learning_rate(Stream& stream, float learning_rate) {
  if (begin_call(stream) != 0)
    throw Error("set_learning_rate", "cannot be captured in a graph", "call it between replays");
  tables_->set_learning_rate(learning_rate);
  if (tables_->device_steps) tables_->device_steps->set_learning_rate(stream, learning_rate);
}

std::uint64_t EmbeddingModule::begin_call(Stream& stream) {
  tables_->require_backend(stream);
  const std::uint64_t capture_id = capture_id_of(stream);
  if (capture_id != 0 && !tables_->state_to_capture(step_)) {
    throw Error("module", "cannot be captured in a graph, since its steps need the host",
                "only a TableBatchedEmbedding can");
  }
  for (const std::shared_ptr<ModuleBatch>& batch : tables_->batches) {
    if (batch->capture_id != 0 && batch->capture_id != capture_id) end_batch(nullptr, *batch);
  }
  return capture_id;
}

void EmbeddingModule::prepare_capture(Stream& stream, const JaggedView& batch) {
  if (batch.offsets.memory() == Memory::host) {
    throw Error("batch", "is in the host's memory, so it cannot be captured in a graph",
                "keep its arrays on the GPU, and copy each new batch into them");
  }
  const std::optional<StepState> start = tables_->state_to_capture(step_);
  if (!start || !is_training_ || tables_->device_steps) return;
  // The GPU takes over the host's counts now, and not at each replay.
  AsyncStream::of(stream)->outside_capture(
      [&] { tables_->device_steps = std::make_unique<DeviceSteps>(tables_->backend, *start); });
}

void EmbeddingModule::release_dropped(Stream& stream) {
  for (const std::shared_ptr<ModuleBatch>& batch : tables_->batches) {
    // A prefetched batch without a context may still be waiting for the short form.
    if (batch.use_count() == 1 && (batch->stage != prefetched || !batch->is_under_way))
      end_batch(&stream, *batch);
  }
}

ModuleBatch& EmbeddingModule::own(const BatchContext& context) const {
  if (std::ranges::count(tables_->batches, context.batch(), &std::shared_ptr<ModuleBatch>::get) ==
      0)
    throw Error("context", "is not one of this module's", "pass what its prefetch returned");
  return *context.batch();
}

void EmbeddingModule::end_last(Stream* stream) {
  if (stream != nullptr) tables_->require_backend(*stream);
  if (ModuleBatch* last = std::exchange(last_, {}).batch()) end_batch(stream, *last);
}

void EmbeddingModule::end_all(Stream* stream) {
  end_last(stream);
  for (const std::shared_ptr<ModuleBatch>& batch : tables_->batches) end_batch(stream, *batch);
}

LocalEmbedding::LocalEmbedding(std::unique_ptr<LocalTables> tables)
    : EmbeddingModule(std::move(tables)) {}

LocalTables& LocalEmbedding::local_tables() const { return static_cast<LocalTables&>(*tables_); }

}  // namespace embsim
