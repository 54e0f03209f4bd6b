#include "embsim/embedding_module.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/ops/preconditions.h"
#include "runtime/tables/module_batch.h"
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

}  // namespace

std::int64_t BatchContext::output_size() const { return batch_ ? batch_->output_size : 0; }

EmbeddingModule::EmbeddingModule(const Backend& backend, const std::vector<TableSpec>& tables,
                                 const std::vector<int>& feature_table_map)
    : backend_(&backend), features_(std::make_unique<Features>(tables, feature_table_map)) {}
EmbeddingModule::EmbeddingModule(EmbeddingModule&&) noexcept = default;
EmbeddingModule& EmbeddingModule::operator=(EmbeddingModule&&) noexcept = default;
EmbeddingModule::~EmbeddingModule() = default;

BatchContext EmbeddingModule::prefetch(Stream& stream, const JaggedView& batch) {
  require_backend(stream);
  if (is_training_) release_dropped(stream);
  const auto unused = std::ranges::find_if(batches_, [](const std::shared_ptr<ModuleBatch>& one) {
    return one.use_count() == 1 && one->stage == ended;
  });
  const std::shared_ptr<ModuleBatch> next =
      unused != batches_.end() ? *unused : batches_.emplace_back(make_batch(*backend_));

  const JaggedView arranged = features_->arrange(stream, batch, next->arranged);
  next->is_training = is_training_;
  next->output_size = features_->output_size(arranged);
  next->given_indices = batch.indices.size();
  do_prefetch(stream, arranged, *next);
  features_->remember_keys(batch);
  next->number = ++prefetches_;
  next->stage = prefetched;
  return BatchContext(next);
}

void EmbeddingModule::forward(Stream& stream, const BatchContext& context, AnyView output) {
  require_backend(stream);
  ModuleBatch& batch = own(context);
  if (batch.stage != prefetched)
    throw Error("forward", "the batch has been looked up or released already", "prefetch it again");
  require_floats(stream, output, batch.output_size, "output");
  batch.stage = failed;
  batch.step = step() + 1;
  do_forward(stream, batch, output);
  batch.stage = looked_up;
  if (batch.is_training) {
    ++step_;
  } else {
    end(&stream, batch);
  }
}

void EmbeddingModule::backward(Stream& stream, const BatchContext& context,
                               ConstAnyView grad_output, View<float> grad_per_sample_weights) {
  require_backend(stream);
  ModuleBatch& batch = own(context);
  if (batch.stage != looked_up) throw no_forward_waits();
  if (!batch.arranged.is_used || grad_per_sample_weights.empty()) {
    do_backward(stream, batch, grad_output, grad_per_sample_weights);
  } else {
    // The gradients go back to the places of the given batch. Padding, and unused keys, get 0.
    require_view(stream, grad_per_sample_weights, batch.given_indices, "grad_per_sample_weights");
    const std::vector<std::int64_t>& positions = batch.arranged.positions;
    const Buffer<float> of_arranged(*backend_, std::ssize(positions));
    do_backward(stream, batch, grad_output, of_arranged.view());
    std::vector<float> of_given(batch.given_indices);
    for (std::size_t i = 0; const float gradient : of_arranged.to_host(stream))
      of_given[positions[i++]] += gradient;
    stream.copy(of_given, grad_per_sample_weights);
  }
  end(&stream, batch);
}

void EmbeddingModule::release(Stream& stream, const BatchContext& context) {
  require_backend(stream);
  end(&stream, own(context));
}

std::int64_t EmbeddingModule::output_size(const JaggedView& batch) const {
  return features_->output_size(batch);
}

void EmbeddingModule::forward(Stream& stream, const JaggedView& batch, AnyView output) {
  require_backend(stream);
  require_floats(stream, output, output_size(batch), "output");
  std::shared_ptr<ModuleBatch> next;
  for (const std::shared_ptr<ModuleBatch>& waiting : batches_) {
    if (waiting->stage == prefetched && waiting->is_training == is_training_ &&
        (!next || waiting->number < next->number))
      next = waiting;
  }
  if (next) {
    ArrangedBatch room;
    const JaggedView arranged = features_->arrange(stream, batch, room);
    // A context that the caller holds for another batch is left to the caller.
    if (next.use_count() > 2 && !has_ids_of(stream, *next, arranged)) {
      next.reset();
    } else {
      do_take_again(stream, arranged, *next);
      next->arranged = std::move(room);
      next->output_size = output.size();
      next->given_indices = batch.indices.size();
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

const std::vector<int>& EmbeddingModule::dims() const { return features_->dims(); }

void EmbeddingModule::require_backend(const Stream& stream) const {
  require_owner(stream, *backend_, "module");
}

void EmbeddingModule::release_dropped(Stream& stream) {
  for (const std::shared_ptr<ModuleBatch>& batch : batches_) {
    // A prefetched batch without a context may still be waiting for the short form.
    if (batch.use_count() == 1 && (batch->stage != prefetched || !batch->is_under_way))
      end(&stream, *batch);
  }
}

std::vector<ModuleBatch*> EmbeddingModule::batches_in_training() const {
  std::vector<ModuleBatch*> found;
  for (const std::shared_ptr<ModuleBatch>& batch : batches_) {
    const bool is_held = batch->stage == looked_up && batch.use_count() > 1;
    if (batch->is_training && (batch->stage == prefetched || is_held)) found.push_back(batch.get());
  }
  return found;
}

ModuleBatch& EmbeddingModule::own(const BatchContext& context) const {
  if (std::ranges::count(batches_, context.batch(), &std::shared_ptr<ModuleBatch>::get) == 0)
    throw Error("context", "is not one of this module's", "pass what its prefetch returned");
  return *context.batch();
}

void EmbeddingModule::end(Stream* stream, ModuleBatch& batch) {
  const ModuleBatch::Stage stage = std::exchange(batch.stage, ended);
  if (stage != ended) do_release(stream, batch, stage == looked_up);
}

void EmbeddingModule::end_last(Stream* stream) {
  if (stream != nullptr) require_backend(*stream);
  if (ModuleBatch* last = std::exchange(last_, {}).batch()) end(stream, *last);
}

void EmbeddingModule::end_all(Stream* stream) {
  end_last(stream);
  for (const std::shared_ptr<ModuleBatch>& batch : batches_) end(stream, *batch);
}

}  // namespace embsim
