#pragma once

#include <cmath>
#include <cstdint>

#include "core/portable/element_math.h"
#include "core/portable/step_scalars.h"
#include "embsim/backward.h"

// Each optimizer, once for the tuned backends. A `Team`, which is some GPU threads or one CPU
// thread, works on one row:
//
//   dim                  the row's width
//   each(f)              f(column) for every column, each always by the same member
//   sum(f)               the sum of f(column), in a fixed order, known to all members. Teams
//                        run in step, so no call of it may depend on a row's values
//   set(target, value)   writes a value of the whole row, once all members have read the old one
//
// The optimizers are always inlined: a copy of their own would be compiled for the oldest
// processor, and could not take in a team's vector code.

namespace embsim::portable {

/// An optimizer at one step.
struct Update : Optimizer {
  explicit Update(const BackwardArgs& args) : Optimizer(args.optimizer), on_device(args.scalars) {
    take(StepScalars::at(args.optimizer, args.step));
  }

  /// The update that a kernel must apply. A replayed graph repeats a kernel's arguments, so it
  /// keeps the step's scalars in the device's memory.
  EMBSIM_HOST_DEVICE Update current() const {
    Update update = *this;
    if (on_device != nullptr) update.take(*on_device);
    return update;
  }

  float unbias1 = 1;
  float unbias2 = 1;
  std::uint64_t step_key = 0;
  std::int64_t step = 0;
  const StepScalars* on_device;

 private:
  EMBSIM_HOST_DEVICE void take(const StepScalars& scalars) {
    learning_rate = scalars.learning_rate;
    unbias1 = scalars.unbias1;
    unbias2 = scalars.unbias2;
    step_key = scalars.step_key;
    step = scalars.step;
  }
};

/// One row in fp32. The gradient is scratch, and may be overwritten.
struct RowState {
  float* __restrict__ w;
  float* __restrict__ g;
  float* __restrict__ m1;
  float* __restrict__ m2;
};

template <class Team>
[[gnu::always_inline]] EMBSIM_HOST_DEVICE inline float norm_of(const Team& team,
                                                               const float* values) {
  return sqrtf(team.sum([=](int c) { return values[c] * values[c]; }));
}

template <class Team>
[[gnu::always_inline]] EMBSIM_HOST_DEVICE inline void sgd(const Team& team, const Update& u,
                                                          RowState r) {
  team.each([=, rate = u.learning_rate](int c) { r.w[c] -= rate * r.g[c]; });
}

template <class Team>
[[gnu::always_inline]] EMBSIM_HOST_DEVICE inline void adagrad(const Team& team, const Update& u,
                                                              RowState r) {
  team.each([=, rate = u.learning_rate, eps = u.eps](int c) {
    r.m1[c] += r.g[c] * r.g[c];
    r.w[c] -= rate * r.g[c] / (sqrtf(r.m1[c]) + eps);
  });
}

template <class Team>
[[gnu::always_inline]] EMBSIM_HOST_DEVICE inline void row_wise_adagrad(const Team& team,
                                                                       const Update& u,
                                                                       RowState r) {
  const float l2 = u.weight_decay_mode == WeightDecayMode::l2 ? u.weight_decay : 0;
  const float decoupled = u.weight_decay_mode == WeightDecayMode::decouple ? u.weight_decay : 0;
  const float squares = team.sum([=](int c) {
    const float decayed = r.g[c] + l2 * r.w[c];
    return decayed * decayed;
  });
  const float history = *r.m1 + squares / static_cast<float>(team.dim);
  team.set(r.m1, history);
  const float rate = u.learning_rate / (sqrtf(history) + u.eps);
  const float keep = 1 - rate * l2 - u.learning_rate * decoupled;
  team.each([=](int c) { r.w[c] = keep * r.w[c] - rate * r.g[c]; });

  if (u.max_norm == 0) return;
  const float norm = norm_of(team, r.w);
  if (norm > u.max_norm) team.each([=, shrink = u.max_norm / norm](int c) { r.w[c] *= shrink; });
}

/// Updates the moments, and replaces the gradient by the direction that Adam and LAMB step in.
template <class Team>
[[gnu::always_inline]] EMBSIM_HOST_DEVICE inline void adam_direction(const Team& team,
                                                                     const Update& u, RowState r,
                                                                     bool row_wise) {
  const auto direction = [=, beta = u.beta1, unbias = u.unbias1, decay = u.weight_decay](
                             int c, float spread) {
    r.m1[c] = beta * r.m1[c] + (1 - beta) * r.g[c];
    r.g[c] = r.m1[c] * unbias / spread + decay * r.w[c];
  };
  if (row_wise) {
    const float squares = team.sum([=](int c) { return r.g[c] * r.g[c]; });
    const float second = u.beta2 * *r.m2 + (1 - u.beta2) * (squares / static_cast<float>(team.dim));
    team.set(r.m2, second);
    team.each([=, spread = sqrtf(second * u.unbias2) + u.eps](int c) { direction(c, spread); });
  } else {
    team.each([=, beta = u.beta2, unbias = u.unbias2, eps = u.eps](int c) {
      r.m2[c] = beta * r.m2[c] + (1 - beta) * (r.g[c] * r.g[c]);
      direction(c, sqrtf(r.m2[c] * unbias) + eps);
    });
  }
}

template <class Team>
[[gnu::always_inline]] EMBSIM_HOST_DEVICE inline void adam_or_lamb(const Team& team,
                                                                   const Update& u, RowState r) {
  const bool partial_lamb = u.type == OptimizerType::partial_row_wise_lamb;
  adam_direction(team, u, r, partial_lamb || u.type == OptimizerType::partial_row_wise_adam);
  float rate = u.learning_rate;
  if (partial_lamb || u.type == OptimizerType::lamb) {
    const float length = norm_of(team, r.g);
    const float norm = norm_of(team, r.w);
    rate *= length == 0 ? 0 : norm / length;
  }
  team.each([=](int c) { r.w[c] -= rate * r.g[c]; });
}

template <class Team>
[[gnu::always_inline]] EMBSIM_HOST_DEVICE inline void lars(const Team& team, const Update& u,
                                                           RowState r) {
  const float norm = norm_of(team, r.w);
  const float pull = norm_of(team, r.g) + u.weight_decay * norm;
  const float rate = pull == 0 ? 0 : u.learning_rate * u.eta * norm / pull;
  team.each([=, momentum = u.momentum, decay = u.weight_decay](int c) {
    r.m1[c] = momentum * r.m1[c] + rate * (r.g[c] + decay * r.w[c]);
    r.w[c] -= r.m1[c];
  });
}

/// Applies one step of the chosen optimizer to a row and its state.
template <class Team>
[[gnu::always_inline]] EMBSIM_HOST_DEVICE inline void update_row(const Team& team, const Update& u,
                                                                 RowState r) {
  switch (u.type) {
    case OptimizerType::exact_sgd:
      return sgd(team, u, r);
    case OptimizerType::exact_adagrad:
      return adagrad(team, u, r);
    case OptimizerType::exact_row_wise_adagrad:
      return row_wise_adagrad(team, u, r);
    case OptimizerType::lars_sgd:
      return lars(team, u, r);
    default:
      return adam_or_lamb(team, u, r);
  }
}

}  // namespace embsim::portable
