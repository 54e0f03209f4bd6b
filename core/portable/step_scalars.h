#pragma once

#include <cmath>
#include <cstdint>

#include "core/portable/element_math.h"
#include "core/portable/stochastic_rounding.h"
#include "embsim/optimizer.h"

namespace embsim {

/// Adam's correction of a moment, 1 / (1 - beta^step). The power is taken by squaring, in
/// operations that IEEE 754 defines to the bit, so that the host and a GPU agree.
EMBSIM_HOST_DEVICE inline float bias_correction(float beta, std::int64_t step) {
  double total = 0;                  // This is 1 - beta^n, for the bits n of `step` taken so far.
  double of_bit = 1 - double{beta};  // This is 1 - beta^n, for the value n of the next bit.
  for (; step > 0; step /= 2) {
    if (step % 2 != 0) total = fma(-total, of_bit, total + of_bit);
    of_bit = fma(-of_bit, of_bit, of_bit + of_bit);
  }
  return static_cast<float>(1 / total);
}

/// The values of an optimizer's update that change from step to step.
struct StepScalars {
  EMBSIM_HOST_DEVICE static StepScalars at(const Optimizer& optimizer, std::int64_t step) {
    return {optimizer.learning_rate, bias_correction(optimizer.beta1, step),
            bias_correction(optimizer.beta2, step), portable::step_key_of(optimizer.seed, step),
            step};
  }

  float learning_rate;
  float unbias1;
  float unbias2;
  std::uint64_t step_key;  ///< Seeds the draws of stochastic rounding.
  std::int64_t step;
};

}  // namespace embsim
