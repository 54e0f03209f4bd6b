#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/base/huge_pages.h"
#include "runtime/dlrm/multiply.h"

namespace embsim {

struct DlrmShape {
  int dense_features;  ///< With none, the bottom MLP is given a constant 1.
  int features;
  int dim;
  std::vector<int> bottom;  ///< Hidden widths. The bottom MLP ends in `dim`, and the top one in 1.
  std::vector<int> top;
};

/// DLRM's dense part: a bottom MLP, the dot products of its output and the embeddings with each
/// other, a top MLP on those and that output, and the log loss. Results do not depend on the
/// threads.
class Dlrm {
 public:
  /// The part of `parameters` that belongs to one layer.
  struct LayerExtent {
    std::int64_t end_parameter() const {
      return first_parameter + (inputs + std::int64_t{1}) * outputs;
    }

    int inputs, outputs;
    std::int64_t first_parameter;
  };

  Dlrm(DlrmShape shape, std::uint64_t seed, int threads);

  /// Layer by layer from the bottom: [outputs, inputs] weights, and then the biases.
  std::span<float> parameters() { return parameters_; }
  std::span<float> gradients() { return gradients_; }
  std::vector<LayerExtent> layers() const { return {layers_.begin(), layers_.end()}; }

  /// Returns the sum of the samples' losses. `embeddings` is [samples, features, dim], and is
  /// needed until `backward`.
  double forward(std::span<const float> dense, std::span<const float> embeddings,
                 std::span<const float> labels);
  /// The logit of each sample of the last `forward`.
  std::span<const float> logits() const { return layers_.back().output; }
  /// Writes the gradients of `scale` times the sum that `forward` returned.
  void backward(float scale, std::span<float> grad_embeddings);

 private:
  struct Layer : LayerExtent {
    bool rectifies;
    HugeVector<float> input{};  ///< Empty if the layer reads the output of the one before.
    HugeVector<float> output{};
    HugeVector<float> grad_output{};  ///< Ahead of the layer's ReLU.
  };

  /// Some samples, which one thread takes through all layers.
  struct Chunk {
    std::int64_t end() const { return first + count; }

    std::int64_t first, count;
  };

  void init_parameters(std::uint64_t seed);
  template <class Work>
  void each_chunk(const Work& work) const;
  MatrixOf<const float> input_of(std::size_t layer, Chunk chunk) const;
  MatrixOf<const float> weights_of(const Layer& layer) const;
  void apply(std::size_t layer, Chunk chunk);
  /// Writes the gradient of the layer's input to `to`.
  void propagate(std::size_t layer, Chunk chunk, float* to);
  void rectify_gradient(std::size_t layer, Chunk chunk);
  /// The bottom MLP's output and then the embeddings, [features + 1, dim].
  void gather_vectors(std::int64_t sample, std::vector<float>& vectors) const;
  void interact(Chunk chunk);
  void interact_backward(Chunk chunk, const float* grad_input, std::span<float> grad_embeddings);
  void sum_gradients();

  DlrmShape shape_;
  int threads_;
  Multiply* multiply_;
  std::vector<Layer> layers_;
  std::size_t first_top_ = 0;
  std::vector<float> parameters_, gradients_;
  std::int64_t samples_ = 0;
  std::span<const float> embeddings_, labels_;
};

}  // namespace embsim
