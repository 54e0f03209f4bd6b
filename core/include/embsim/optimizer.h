#pragma once

#include <cstdint>
#include <limits>

#include "embsim/fields.h"

namespace embsim {

/// FBGEMM's fused optimizers. docs/reference/modules.md gives their formulas.
enum class OptimizerType : std::uint8_t {
  exact_sgd,
  exact_adagrad,
  exact_row_wise_adagrad,
  adam,
  partial_row_wise_adam,
  lamb,
  partial_row_wise_lamb,
  lars_sgd,
};

enum class WeightDecayMode : std::uint8_t { none, l2, decouple };

/// The names and defaults are FBGEMM's. Decay and `max_norm` are refused where they would not act.
struct Optimizer {
  OptimizerType type = OptimizerType::exact_sgd;
  float learning_rate = 0.01F;
  float eps = 1e-8F;
  float beta1 = 0.9F;
  float beta2 = 0.999F;
  float eta = 0.001F;     ///< For LARS.
  float momentum = 0.9F;  ///< For LARS.
  float weight_decay = 0;
  WeightDecayMode weight_decay_mode = WeightDecayMode::none;  ///< For row-wise Adagrad.
  float max_norm = 0;                                         ///< For row-wise Adagrad; 0 is none.
  /// Each element of the output's gradient is clipped to this.
  float max_gradient = std::numeric_limits<float>::infinity();

  /// For fp16 and bf16 tables. The draw depends on the seed, step, table, row and column alone.
  bool stochastic_rounding = true;
  std::uint64_t seed = 0;
};
Fields fields_of(Optimizer& optimizer);

/// The floats of state that an optimizer keeps for each row: none, one, or one a column.
struct StateWidths {
  int momentum1 = 0;
  int momentum2 = 0;
};

StateWidths state_widths(OptimizerType type, int dim);

}  // namespace embsim
