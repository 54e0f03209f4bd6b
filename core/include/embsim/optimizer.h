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

/// How row-wise Adagrad applies `weight_decay`: not at all, added to the gradient as an L2 penalty,
/// or directly to the weights as in AdamW.
enum class WeightDecayMode : std::uint8_t { none, l2, decouple };

/// An optimizer and its settings, with FBGEMM's names and defaults. `weight_decay` and `max_norm`
/// are refused for an optimizer that would ignore them.
struct Optimizer {
  OptimizerType type = OptimizerType::exact_sgd;
  float learning_rate = 0.01F;
  float eps = 1e-8F;
  float beta1 = 0.9F;
  float beta2 = 0.999F;
  float eta = 0.001F;     ///< The trust coefficient of LARS.
  float momentum = 0.9F;  ///< The decay of the state of LARS.
  float weight_decay = 0;
  /// Only row-wise Adagrad reads the mode of decay.
  WeightDecayMode weight_decay_mode = WeightDecayMode::none;
  float max_norm = 0;  ///< The longest norm that row-wise Adagrad leaves a row; 0 is no limit.
  /// Each element of the output's gradient is clipped to this magnitude.
  float max_gradient = std::numeric_limits<float>::infinity();

  /// Whether updates of fp16 and bf16 tables round at random, so that small ones are not lost. The
  /// draw depends on the seed, step, table, row and column alone.
  bool stochastic_rounding = true;
  std::uint64_t seed = 0;
};
Fields fields_of(Optimizer& optimizer);

/// The floats of state that an optimizer keeps for each row: none, one, or one a column.
struct StateWidths {
  int momentum1 = 0;
  int momentum2 = 0;
};

/// Returns how much state an optimizer keeps for a row of width `dim`.
StateWidths state_widths(OptimizerType type, int dim);

}  // namespace embsim
