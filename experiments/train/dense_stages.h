#pragma once

#include <atomic>

#include "embsim/train.h"
#include "embsim/train_pipeline.h"
#include "runtime/dlrm/dlrm.h"
#include "runtime/sharding/ranks/all_to_all.h"

namespace embsim {

/// The dense model's part in the stages, on the host. Every rank has all of it. A safe schedule
/// takes each batch through these before the next one's forward, so they keep one batch's values.
class DenseStages {
 public:
  DenseStages(const DlrmShape& shape, const Optimizer& optimizer, int threads, Communicator& ranks);

  void add_to(TrainPipelineOptions& options);

  /// The parameters, and then Adagrad's sums if it has any.
  std::vector<float> values();
  void load(std::span<const float> values);
  std::span<const float> parameters() { return model_.parameters(); }

  // Read these only while no stage runs.
  std::vector<double> losses;
  double reduced_bytes = 0;

  std::atomic<double> last_loss = 0;
  std::atomic<std::int64_t> samples = 0;  ///< Of all ranks.

 private:
  void forward(Stream& stream, PipelineBatch& batch);
  void backward(Stream& stream, PipelineBatch& batch);
  void all_reduce(const PipelineBatch& batch);
  void step();

  Dlrm model_;
  Optimizer optimizer_;
  Communicator& ranks_;
  std::vector<float> squares_;
  AllReduce<float> reduce_;
  double loss_ = 0;
  std::vector<float> embeddings_, gradients_;  ///< If the backend has memory of its own.
};

}  // namespace embsim
