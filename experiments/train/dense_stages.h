#pragma once

#include <atomic>
#include <cmath>

#include "core/base/text.h"
#include "core/ops/preconditions.h"
#include "core/portable/random.h"
#include "core/staging.h"
#include "embsim/train_pipeline.h"
#include "experiments/train/predictions.h"
#include "runtime/dlrm/dlrm.h"
#include "runtime/sharding/ranks/all_to_all.h"

namespace embsim {

/// The dense model's part in the stages, on the host. Every rank has the whole model. A safe
/// schedule takes each batch through these stages before the next one's forward, so they keep one
/// batch's values.
class DenseStages {
 public:
  DenseStages(const DlrmShape& shape, const Optimizer& optimizer, int threads, Communicator& ranks)
      : model_(shape, Random(optimizer.seed, -1).next(), threads),
        optimizer_(optimizer),
        ranks_(ranks),
        squares_(optimizer.type == OptimizerType::exact_sgd ? 0 : model_.parameters().size()) {}

  decltype(TrainPipelineOptions::stages) stages(bool evaluates) {
    const auto forward = std::bind_front(&DenseStages::forward, this);
    if (evaluates) return {{"forward", forward}};
    return {{"forward", forward},
            {"backward", std::bind_front(&DenseStages::backward, this)},
            {"all_reduce", [this](Stream& /*stream*/, PipelineBatch& /*batch*/) { all_reduce(); }},
            {"optimizer", [this](Stream& /*stream*/, PipelineBatch& /*batch*/) { step(); }}};
  }

  /// The stages that only add to `predictions`, and count no loss.
  decltype(TrainPipelineOptions::stages) stages(Predictions& predictions) {
    const auto predict = [this, &predictions](Stream& stream, PipelineBatch& batch) {
      run_model(stream, batch);
      predictions.add(batch.host, model_.logits());
    };
    return {{"forward", predict}};
  }

  /// Sums the losses of the batches since the last call over the ranks, and appends them to
  /// `losses`.
  void reduce_losses() {
    if (own_losses_.empty()) return;
    AllReduce<double>()(ranks_, own_losses_);
    for (std::size_t b = 0; b < own_losses_.size(); ++b) {
      const double loss = own_losses_[b] / static_cast<double>(batch_sizes_[b]);
      if (!std::isfinite(loss))
        throw Error("the loss", fmt::format("is {}, so training has diverged", loss),
                    "lower `learning_rate`");
      losses.push_back(last_loss = loss);
      samples += batch_sizes_[b];
    }
    own_losses_.clear();
    batch_sizes_.clear();
  }

  View<const float> parameters() {
    return {model_.parameters().data(), std::ssize(model_.parameters())};
  }

  /// What a checkpoint keeps: the parameters, and then Adagrad's sums if there are any.
  std::vector<float> values() {
    std::vector<float> all(parameters().begin(), parameters().end());
    all.insert(all.end(), squares_.begin(), squares_.end());
    return all;
  }

  void load(std::span<const float> values) {
    const std::int64_t count = parameters().size();
    require_size(std::ssize(values), count + std::ssize(squares_), "the checkpoint's dense model");
    std::ranges::copy(values.first(count), model_.parameters().begin());
    std::ranges::copy(values.subspan(count), squares_.begin());
  }

  // Read these two only while no stage runs.
  std::vector<double> losses;
  double reduced_bytes = 0;

  std::atomic<double> last_loss = 0;
  std::atomic<std::int64_t> samples = 0;  ///< The samples of all ranks so far.

 private:
  /// Returns the sum of the batch's losses.
  double run_model(Stream& stream, const PipelineBatch& batch) {
    View<const float> embeddings = batch.lookups[0].output;
    if (embeddings.memory() != Memory::host) embeddings = embeddings_ = to_host(stream, embeddings);
    return model_.forward(batch.host.dense, {embeddings.begin(), embeddings.end()},
                          batch.host.labels);
  }

  void forward(Stream& stream, PipelineBatch& batch) {
    own_losses_.push_back(run_model(stream, batch));
    batch_sizes_.push_back(batch.host.global_samples);
  }

  /// Adds the batch's dense gradients to those of the batches since the last all-reduce.
  void backward(Stream& stream, PipelineBatch& batch) {
    const bool starts_period = own_losses_.size() == 1;
    if (starts_period) return write_gradients(stream, batch);
    const std::span<float> gradients = model_.gradients();
    accumulated_.assign(gradients.begin(), gradients.end());
    write_gradients(stream, batch);
    std::ranges::transform(accumulated_, gradients, gradients.begin(), std::plus());
  }

  void write_gradients(Stream& stream, PipelineBatch& batch) {
    const View<float> gradients = batch.lookups[0].grad_output;
    const float scale = 1 / static_cast<float>(batch.host.global_samples);
    if (gradients.memory() == Memory::host)
      return model_.backward(scale, {gradients.begin(), gradients.end()});
    gradients_.resize(gradients.size());
    model_.backward(scale, gradients_);
    stream.copy(gradients_, gradients);
  }

  void all_reduce() {
    reduce_(ranks_, model_.gradients());
    reduced_bytes += static_cast<double>(model_.gradients().size_bytes());
    reduce_losses();
  }

  /// Adagrad's first steps move every weight by the whole rate, and so move a unit's sum by the
  /// rate times its inputs, which is enough to turn a wide layer's ReLUs off for good. A layer's
  /// rate therefore falls in proportion to its inputs, as in the maximal update parametrization.
  float learning_rate_of(const Dlrm::LayerExtent& layer) const {
    constexpr float kInputsAtFullRate = 16;
    if (squares_.empty()) return optimizer_.learning_rate;
    return optimizer_.learning_rate *
           std::min(1.F, kInputsAtFullRate / static_cast<float>(layer.inputs));
  }

  void step() {
    const std::span<float> parameters = model_.parameters();
    const std::span<const float> gradients = model_.gradients();
    for (const Dlrm::LayerExtent& layer : model_.layers()) {
      const float rate = learning_rate_of(layer);
      for (std::int64_t i = layer.first_parameter; i < layer.end_parameter(); ++i) {
        const float gradient = gradients[i];
        parameters[i] -=
            rate * (squares_.empty() ? gradient
                                     : gradient / (std::sqrt(squares_[i] += gradient * gradient) +
                                                   optimizer_.eps));
      }
    }
  }

  Dlrm model_;
  Optimizer optimizer_;
  Communicator& ranks_;
  std::vector<float> squares_;
  AllReduce<float> reduce_;
  // These two have an element for each batch whose loss is not yet summed over the ranks.
  std::vector<double> own_losses_;
  std::vector<std::int64_t> batch_sizes_;
  std::vector<float> accumulated_;
  std::vector<float> embeddings_, gradients_;  ///< If the backend has memory of its own.
};

}  // namespace embsim
