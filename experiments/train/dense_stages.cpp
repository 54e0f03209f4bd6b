#include "experiments/train/dense_stages.h"

#include <cmath>

#include "core/base/text.h"
#include "core/ops/preconditions.h"
#include "core/portable/random.h"
#include "core/staging.h"

namespace embsim {

DenseStages::DenseStages(const DlrmShape& shape, const Optimizer& optimizer, int threads,
                         Communicator& ranks)
    : model_(shape, Random(optimizer.seed, -1).next(), threads),
      optimizer_(optimizer),
      ranks_(ranks),
      squares_(optimizer.type == OptimizerType::exact_sgd ? 0 : model_.parameters().size()) {}

void DenseStages::add_to(TrainPipelineOptions& options) {
  options.stages = {
      {"forward", std::bind_front(&DenseStages::forward, this)},
      {"backward", std::bind_front(&DenseStages::backward, this)},
      {"all_reduce", [this](Stream& /*stream*/, PipelineBatch& batch) { all_reduce(batch); }},
      {"optimizer", [this](Stream& /*stream*/, PipelineBatch& /*batch*/) { step(); }}};
}

void DenseStages::forward(Stream& stream, PipelineBatch& batch) {
  View<const float> embeddings = batch.lookups[0].output;
  if (embeddings.memory() != Memory::host) embeddings = embeddings_ = to_host(stream, embeddings);
  loss_ =
      model_.forward(batch.host.dense, {embeddings.begin(), embeddings.end()}, batch.host.labels);
}

void DenseStages::backward(Stream& stream, PipelineBatch& batch) {
  const View<float> gradients = batch.lookups[0].grad_output;
  const float scale = 1 / static_cast<float>(batch.host.global_samples);
  if (gradients.memory() == Memory::host)
    return model_.backward(scale, {gradients.begin(), gradients.end()});
  gradients_.resize(gradients.size());
  model_.backward(scale, gradients_);
  stream.copy(gradients_, gradients);
}

void DenseStages::all_reduce(const PipelineBatch& batch) {
  reduce_(ranks_, model_.gradients());
  reduced_bytes += static_cast<double>(model_.gradients().size_bytes());
  const double loss = sum_over(ranks_, loss_) / static_cast<double>(batch.host.global_samples);
  if (!std::isfinite(loss))
    throw Error("the loss", fmt::format("is {}, so training has diverged", loss),
                "lower `learning_rate`");
  losses.push_back(last_loss = loss);
  samples += batch.host.global_samples;
}

void DenseStages::step() {
  const std::span<float> parameters = model_.parameters();
  const std::span<const float> gradients = model_.gradients();
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const float gradient = gradients[i];
    parameters[i] -=
        optimizer_.learning_rate *
        (squares_.empty()
             ? gradient
             : gradient / (std::sqrt(squares_[i] += gradient * gradient) + optimizer_.eps));
  }
}

std::vector<float> DenseStages::values() {
  std::vector<float> all(parameters().begin(), parameters().end());
  all.insert(all.end(), squares_.begin(), squares_.end());
  return all;
}

void DenseStages::load(std::span<const float> values) {
  const std::size_t count = parameters().size();
  require_size(std::ssize(values), static_cast<std::int64_t>(count + squares_.size()),
               "the checkpoint's dense model");
  std::ranges::copy(values.first(count), model_.parameters().begin());
  std::ranges::copy(values.subspan(count), squares_.begin());
}

}  // namespace embsim
