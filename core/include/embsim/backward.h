#pragma once

#include <cstdint>
#include <span>

#include "embsim/backend.h"
#include "embsim/batch.h"
#include "embsim/optimizer.h"

namespace embsim {

/// A table's rows, and its optimizer's state as `state_widths` sizes it. State starts at zero.
struct TrainedTable {
  AnyView weights;
  int dim = 0;
  View<float> momentum1{};
  View<float> momentum2{};
};

/// The first four are as in `ForwardArgs`. Tables must not overlap: to share one, map several
/// features to it.
struct BackwardArgs {
  std::span<const TrainedTable> tables;
  std::span<const int> feature_table_map{};
  JaggedView batch;
  Pooling pooling = Pooling::sum;
  ConstAnyView grad_output;  ///< fp32, fp16 or bf16, laid out as forward's output.
  Optimizer optimizer{};
  std::int64_t step = 1;  ///< Counts from 1. FBGEMM calls it `iter`.
  /// Optional: receives the gradient of each per-sample weight, at the rows before the update.
  View<float> grad_per_sample_weights{};
};

/// Sums each row's gradient over the batch, and updates each row that was looked up once. Other
/// rows and their state stay as they are. A backend gives the same bits on every run and at every
/// thread count. Bad ids or offsets are an error, as in `tbe_forward`, and change no row.
void tbe_backward(Stream& stream, const BackwardArgs& args);

}  // namespace embsim
