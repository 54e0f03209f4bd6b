#include "embsim/embedding_module.h"

#include <algorithm>

#include "core/base/text.h"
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
  tables_->require_backend(stream);
  if (is_training_) release_dropped(stream);
  std::vector<std::shared_ptr<ModuleBatch>>& batches = tables_->batches;
  const auto unused = std::ranges::find_if(batches, [](const std::shared_ptr<ModuleBatch>& one) {
    return one.use_count() == 1 && one->stage == ended;
  });
  const std::shared_ptr<ModuleBatch> next =
      unused != batches.end() ? *unused : batches.emplace_back(tables_->make_batch());

  const JaggedView arranged = arranged_for(*tables_, stream, batch, next->arranged);
  next->is_training = is_training_;
  next->output_size = tables_->features.output_size(arranged);
  note_length(batch, arranged, *next);
  blaming_given_ids(next->arranged, [&] { next->prefetch(stream, arranged); });
  tables_->features.remember_keys(batch);
  next->number = ++prefetches_;
  next->stage = prefetched;
  return BatchContext(next);
}

void EmbeddingModule::forward(Stream& stream, const BatchContext& context, AnyView output) {
  tables_->require_backend(stream);
  ModuleBatch& batch = own(context);
  if (batch.stage != prefetched)
    throw Error("forward", "the batch has been looked up or released already", "prefetch it again");
  require_floats(stream, output, batch.output_size, "output");
  batch.stage = failed;
  batch.step = step() + 1;
  blaming_given_ids(batch.arranged, [&] { batch.forward(stream, output); });
  batch.stage = looked_up;
  if (batch.is_training) {
    ++step_;
  } else {
    end_batch(&stream, batch);
  }
}

void EmbeddingModule::backward(Stream& stream, const BatchContext& context,
                               ConstAnyView grad_output, View<float> grad_per_sample_weights) {
  tables_->require_backend(stream);
  ModuleBatch& batch = own(context);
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
  tables_->require_backend(stream);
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
      next->take_again(stream, arranged);
      next->arranged = std::move(room);
      next->output_size = output.size();
      note_length(batch, arranged, *next);
    }
  }
  if (is_training_) end_last(&stream);
  const BatchContext context = next ? BatchContext(next) : prefetch(stream, batch);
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

void EmbeddingModule::set_step(std::int64_t step) {
  if (step < 0)
    throw Error("step", fmt::format("{} is negative", step), "give the steps taken so far");
  step_ = step;
  if (last_.batch() != nullptr) last_.batch()->step = step;
}

const std::vector<int>& EmbeddingModule::dims() const { return tables_->features.dims(); }

bool EmbeddingModule::can_prefetch_ahead() const { return tables_->can_prefetch_ahead(); }

void EmbeddingModule::set_learning_rate(float learning_rate) {
  tables_->set_learning_rate(learning_rate);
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
