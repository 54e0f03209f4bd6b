#include "runtime/dlrm/dlrm.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/base/memory.h"
#include "core/base/threads.h"
#include "core/ops/preconditions.h"
#include "core/portable/random.h"

namespace embsim {
namespace {

constexpr std::int64_t kChunkSamples = 128;
/// The inputs of a layer whose weights' gradients one thread sums.
constexpr int kBlockInputs = 128;

/// The product with this processor's best instructions.
Multiply* best_product() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512dq")) return multiply_avx512;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return multiply_avx2;
#endif
  return multiply_baseline;
}

}  // namespace

Dlrm::Dlrm(DlrmShape shape, std::uint64_t seed, int threads)
    : shape_(std::move(shape)), threads_(thread_count(threads)), multiply_(best_product()) {
  require_count(shape_.features, 2000, "features");
  std::int64_t size = 0;
  const auto add_layers = [&](int inputs, std::vector<int> widths, int last, const char* name) {
    widths.push_back(last);
    for (const int outputs : widths) {
      require_count(outputs, 1 << 16, name);
      layers_.push_back({{std::exchange(inputs, outputs), outputs, size}, /*rectifies=*/true});
      size = layers_.back().end_parameter();
    }
  };
  add_layers(std::max(1, shape_.dense_features), shape_.bottom, shape_.dim, "bottom");
  first_top_ = layers_.size();
  add_layers(shape_.dim + shape_.features * (shape_.features + 1) / 2, shape_.top, 1, "top");
  layers_.back().rectifies = false;
  if (!fits_in_memory(16 * size))
    throw Error("the dense model", "does not fit in this machine's memory",
                "choose narrower layers");
  init_parameters(seed);
  gradients_.resize(size);
}

// Layers start as PyTorch's do, except that the bottom MLP's output starts as a positive vector of
// length 1. With few dense features or none, each of its ReLUs is on for all samples or for none,
// and one that is off never gets a gradient again. Once all are off, a lone table's dot product is
// 0 for good. A longer vector would drown the tables' dot products with each other.
void Dlrm::init_parameters(std::uint64_t seed) {
  for (Random random(seed); const Layer& layer : layers_) {
    const float limit = 1 / std::sqrt(static_cast<float>(layer.inputs));
    std::generate_n(std::back_inserter(parameters_), layer.end_parameter() - layer.first_parameter,
                    [&] { return limit * random.signed_unit(); });
  }
  const Layer& last = layers_[first_top_ - 1];
  const auto biases = parameters_.begin() + last.end_parameter() - last.outputs;
  std::fill(parameters_.begin() + last.first_parameter, biases, 0);
  std::fill_n(biases, last.outputs, 1 / std::sqrt(static_cast<float>(last.outputs)));
}

template <class Work>
void Dlrm::each_chunk(const Work& work) const {
  run_tasks(ceil_div(samples_, kChunkSamples), threads_, [&](std::int64_t chunk) {
    work(Chunk{chunk * kChunkSamples, std::min(kChunkSamples, samples_ - chunk * kChunkSamples)});
  });
}

MatrixOf<const float> Dlrm::input_of(std::size_t layer, Chunk chunk) const {
  const std::int64_t width = layers_[layer].inputs;
  const HugeVector<float>& values =
      layer == 0 || layer == first_top_ ? layers_[layer].input : layers_[layer - 1].output;
  return {values.data() + chunk.first * width, chunk.count, width};
}

MatrixOf<const float> Dlrm::weights_of(const Layer& layer) const {
  return {&parameters_[layer.first_parameter], layer.outputs, layer.inputs};
}

void Dlrm::apply(std::size_t layer, Chunk chunk) {
  Layer& own = layers_[layer];
  const int width = own.outputs;
  float* output = &own.output[chunk.first * width];
  multiply_(input_of(layer, chunk), weights_of(own), Transpose::right,
            {output, chunk.count, width});
  const float* biases = weights_of(own).data + std::int64_t{width} * own.inputs;
  const float least = own.rectifies ? 0 : -std::numeric_limits<float>::infinity();
  for (std::int64_t sample = 0; sample < chunk.count; ++sample, output += width) {
    for (int c = 0; c < width; ++c) output[c] = std::max(output[c] + biases[c], least);
  }
}

void Dlrm::gather_vectors(std::int64_t sample, std::vector<float>& vectors) const {
  const std::int64_t size = std::int64_t{shape_.features} * shape_.dim;
  vectors.resize(shape_.dim + size);
  std::copy_n(&embeddings_[sample * size], size,
              std::copy_n(&layers_[first_top_ - 1].output[sample * shape_.dim], shape_.dim,
                          vectors.begin()));
}

void Dlrm::interact(Chunk chunk) {
  const int count = shape_.features + 1;
  std::vector<float> vectors;
  std::vector<float> dots(static_cast<std::size_t>(count) * count);
  float* to = &layers_[first_top_].input[chunk.first * layers_[first_top_].inputs];
  for (std::int64_t sample = chunk.first; sample < chunk.end(); ++sample) {
    gather_vectors(sample, vectors);
    const MatrixOf<const float> all{vectors.data(), count, shape_.dim};
    multiply_(all, all, Transpose::right, {dots.data(), count, count});
    to = std::copy_n(vectors.data(), shape_.dim, to);
    for (std::int64_t i = 0; i < count; ++i)
      to = std::copy(dots.data() + i * count + i + 1, dots.data() + (i + 1) * count, to);
  }
}

double Dlrm::forward(std::span<const float> dense, std::span<const float> embeddings,
                     std::span<const float> labels) {
  samples_ = std::ssize(labels);
  require_size(std::ssize(dense), samples_ * shape_.dense_features, "dense");
  require_size(std::ssize(embeddings), samples_ * shape_.features * shape_.dim, "embeddings");
  embeddings_ = embeddings;
  labels_ = labels;
  for (Layer& layer : layers_) {
    layer.output.resize(samples_ * layer.outputs);
    layer.grad_output.resize(layer.output.size());
  }
  layers_[first_top_].input.resize(samples_ * layers_[first_top_].inputs);
  if (shape_.dense_features == 0) {
    layers_[0].input.assign(samples_, 1);
  } else {
    layers_[0].input.assign(dense.begin(), dense.end());
  }

  std::vector<double> losses(ceil_div(samples_, kChunkSamples));
  each_chunk([&](Chunk chunk) {
    for (std::size_t layer = 0; layer < layers_.size(); ++layer) {
      if (layer == first_top_) interact(chunk);
      apply(layer, chunk);
    }
    for (std::int64_t sample = chunk.first; sample < chunk.end(); ++sample) {
      const double logit = layers_.back().output[sample];
      losses[chunk.first / kChunkSamples] +=
          std::max(logit, 0.0) - logit * labels[sample] + std::log1p(std::exp(-std::abs(logit)));
    }
  });
  return std::accumulate(losses.begin(), losses.end(), 0.0);
}

void Dlrm::propagate(std::size_t layer, Chunk chunk, float* to) {
  const Layer& own = layers_[layer];
  multiply_({&own.grad_output[chunk.first * own.outputs], chunk.count, own.outputs},
            weights_of(own), Transpose::neither, {to, chunk.count, own.inputs});
}

void Dlrm::rectify_gradient(std::size_t layer, Chunk chunk) {
  Layer& own = layers_[layer];
  for (std::int64_t i = chunk.first * own.outputs; i < chunk.end() * own.outputs; ++i) {
    const float gradient = own.grad_output[i];
    own.grad_output[i] = own.output[i] > 0 ? gradient : 0;
  }
}

void Dlrm::interact_backward(Chunk chunk, const float* grad_input,
                             std::span<float> grad_embeddings) {
  const std::int64_t count = shape_.features + 1;
  const int dim = shape_.dim;
  std::vector<float> vectors;
  std::vector<float> grad_dots(count * count);
  std::vector<float> grad_vectors(count * dim);
  for (std::int64_t sample = chunk.first; sample < chunk.end(); ++sample) {
    const float* direct = std::exchange(grad_input, grad_input + dim);
    for (std::int64_t i = 0; i < count; ++i) {
      for (std::int64_t j = i + 1; j < count; ++j)
        grad_dots[i * count + j] = grad_dots[j * count + i] = *grad_input++;
    }
    gather_vectors(sample, vectors);
    multiply_({grad_dots.data(), count, count}, {vectors.data(), count, dim}, Transpose::neither,
              {grad_vectors.data(), count, dim});
    std::transform(direct, direct + dim, grad_vectors.data(),
                   &layers_[first_top_ - 1].grad_output[sample * dim], std::plus());
    std::copy(grad_vectors.begin() + dim, grad_vectors.end(),
              &grad_embeddings[sample * shape_.features * dim]);
  }
}

void Dlrm::sum_gradients() {
  std::vector<std::pair<std::size_t, int>> blocks;
  for (std::size_t layer = 0; layer < layers_.size(); ++layer) {
    for (int first = 0; first < layers_[layer].inputs; first += kBlockInputs)
      blocks.emplace_back(layer, first);
  }
  run_tasks(std::ssize(blocks), threads_, [&](std::int64_t block) {
    const auto [layer, first] = blocks[block];
    const Layer& own = layers_[layer];
    const int width = std::min(kBlockInputs, own.inputs - first);
    float* weights = &gradients_[own.first_parameter];
    multiply_({own.grad_output.data(), samples_, own.outputs},
              {input_of(layer, {0, samples_}).data + first, samples_, width, own.inputs},
              Transpose::left, {weights + first, own.outputs, width, own.inputs});
    if (first > 0) return;
    float* biases = weights + std::int64_t{own.outputs} * own.inputs;
    std::fill_n(biases, own.outputs, 0);
    for (std::int64_t sample = 0; sample < samples_; ++sample)
      std::transform(biases, biases + own.outputs, &own.grad_output[sample * own.outputs], biases,
                     std::plus());
  });
}

void Dlrm::backward(float scale, std::span<float> grad_embeddings) {
  require_size(std::ssize(grad_embeddings), std::ssize(embeddings_), "grad_embeddings");
  if (samples_ == 0) return (void)std::ranges::fill(gradients_, 0);
  each_chunk([&](Chunk chunk) {
    Layer& last = layers_.back();
    for (std::int64_t sample = chunk.first; sample < chunk.end(); ++sample)
      last.grad_output[sample] =
          scale * (1 / (1 + std::exp(-last.output[sample])) - labels_[sample]);
    thread_local std::vector<float> grad_top_input;
    grad_top_input.resize(chunk.count * layers_[first_top_].inputs);
    for (std::size_t layer = layers_.size() - 1; layer > 0; --layer) {
      propagate(layer, chunk,
                layer == first_top_
                    ? grad_top_input.data()
                    : &layers_[layer - 1].grad_output[chunk.first * layers_[layer].inputs]);
      if (layer == first_top_) interact_backward(chunk, grad_top_input.data(), grad_embeddings);
      rectify_gradient(layer - 1, chunk);
    }
  });
  sum_gradients();
}

}  // namespace embsim
