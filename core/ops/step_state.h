#pragma once

#include <cstdint>

#include "core/portable/step_scalars.h"

// A replayed graph runs no host code, so a module whose training has been captured counts its steps
// on the GPU, with the operators `count_step` and `prepare_update`. Every pointer is to the
// backend's memory.

namespace embsim {

/// What training changes in a dense module, apart from its rows and its cache.
struct StepState {
  std::int64_t step;
  float learning_rate;
  std::int32_t is_unflushed;  ///< Whether there has been an update since the last flush.
};

/// One batch's step, and the scalars of that batch's update.
struct BatchStep {
  /// Stands for a step's number on the host, where only the GPU knows the number.
  static constexpr std::int64_t kOnDevice = -1;

  std::int64_t step;
  StepScalars scalars;
};

/// The arguments of `prepare_update`, which writes a batch's scalars and sets `is_unflushed`.
struct UpdatePreparation {
  StepState* state;
  BatchStep* batch;
  Optimizer optimizer;  ///< The settings of the update, apart from the learning rate.
  std::int64_t step;    ///< The batch's step, or `kOnDevice` for the one that `count_step` gave it.
};

}  // namespace embsim
