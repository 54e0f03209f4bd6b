#pragma once

#include <cstdint>
#include <span>

#include "embsim/backend.h"
#include "embsim/batch.h"
#include "embsim/optimizer.h"

namespace embsim {

struct StepScalars;

/// One table's rows and its optimizer's state, which `tbe_backward` updates in place. The state
/// starts at zero, and `state_widths` gives the floats that each row needs.
struct TrainedTable {
  AnyView weights;          ///< The rows, one after another, in fp32, fp16 or bf16.
  int dim = 0;              ///< The width of a row.
  View<float> momentum1{};  ///< The first moment, or Adagrad's sum of squares.
  View<float> momentum2{};  ///< The second moment, for Adam and LAMB.
};

/// The arguments of `tbe_backward`. The first four members mean what they do in `ForwardArgs`.
/// Tables must not overlap: to share a table, map several features to it.
struct BackwardArgs {
  std::span<const TrainedTable> tables;
  std::span<const int> feature_table_map{};
  JaggedView batch;
  Pooling pooling = Pooling::sum;
  ConstAnyView grad_output;  ///< The gradient of forward's output, in fp32, fp16 or bf16.
  Optimizer optimizer{};
  std::int64_t step = 1;  ///< The number of this step, from 1. FBGEMM calls it `iter`.
  /// Optional: receives the gradient of each per-sample weight, at the rows before the update.
  View<float> grad_per_sample_weights{};
  /// For embsim's own modules: values on the GPU that replace `step` and the learning rate.
  const StepScalars* scalars = nullptr;
};

/// The backward pass of `tbe_forward`, fused with the optimizer. It sums each row's gradient over
/// the batch, and applies one update to each row that was looked up. Other rows and their state
/// stay as they are. A backend gives the same bits on every run and at every thread count. Bad ids
/// or offsets are an error, as in `tbe_forward`, and change no row.
void tbe_backward(Stream& stream, const BackwardArgs& args);

}  // namespace embsim
