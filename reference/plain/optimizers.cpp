#include "reference/plain/optimizers.h"

namespace embsim::plain {
namespace {

Bounded sum_of_squares(const Vector& values) {
  BoundedSum sum;
  for (const Bounded value : values) sum.add(value * value);
  return sum.total();
}

Bounded mean_square(const Vector& values) {
  return sum_of_squares(values) / static_cast<double>(values.size());
}

Bounded norm(const Vector& values) { return sqrt(sum_of_squares(values)); }

/// 0 in place of FBGEMM's NaN or infinity.
Bounded ratio_or_zero(Bounded a, Bounded b) {
  return b.value == 0 ? Bounded(0, b.error > 0x1p-60 ? kUnbounded : 0) : a / b;
}

/// 1 - beta^step. A GPU's `powf` may be off by 4 units in the last place.
Bounded bias(float beta, std::int64_t step) {
  return Bounded(1) - rounded(std::pow(double{beta}, step), 0, 4);
}

void row_wise_adagrad(const Optimizer& o, const Vector& g, Vector& w, Bounded& h) {
  const bool l2 = o.weight_decay_mode == WeightDecayMode::l2;
  const Bounded decay = o.weight_decay;
  h = h + mean_square(l2 ? Vector(g + decay * w) : g);
  const Bounded rate = o.learning_rate / (sqrt(h) + o.eps);
  w = (1 - (l2 ? rate : Bounded(o.learning_rate)) * decay) * w - rate * g;

  const Bounded length = norm(w);
  if (o.max_norm > 0 && length.value + length.error > o.max_norm) {
    const Bounded shrink = o.max_norm / length;
    w = Bounded(std::min(shrink.value, 1.0), shrink.error) * w;
  }
}

Vector adam_direction(const Optimizer& o, std::int64_t step, const Vector& g, ExactRow& row) {
  const Bounded beta1 = o.beta1;
  const Bounded beta2 = o.beta2;
  Vector& m = row.momentum1;
  Vector& v = row.momentum2;
  m = beta1 * m + (1 - beta1) * g;
  v = beta2 * v + (1 - beta2) * (v.size() == 1 ? Vector(mean_square(g), 1) : Vector(g * g));

  Vector direction(g.size());
  for (std::size_t c = 0; c < g.size(); ++c) {
    const Bounded spread = sqrt(v[c % v.size()] / bias(o.beta2, step)) + o.eps;
    direction[c] = m[c] / bias(o.beta1, step) / spread + o.weight_decay * row.weights[c];
  }
  return direction;
}

}  // namespace

void update_row(const Optimizer& optimizer, std::int64_t step, const Vector& gradient,
                ExactRow& row) {
  using enum OptimizerType;
  const Optimizer& o = optimizer;
  const Bounded rate = o.learning_rate;
  const Bounded decay = o.weight_decay;
  const Vector& g = gradient;
  Vector& w = row.weights;
  Vector& m = row.momentum1;

  if (o.type == exact_sgd) {
    w = w - rate * g;
  } else if (o.type == exact_adagrad) {
    m = m + g * g;
    w = w - rate * g / (m.apply(sqrt) + Bounded(o.eps));
  } else if (o.type == exact_row_wise_adagrad) {
    row_wise_adagrad(o, g, w, m[0]);
  } else if (o.type == adam || o.type == partial_row_wise_adam) {
    w = w - rate * adam_direction(o, step, g, row);
  } else if (o.type == lamb || o.type == partial_row_wise_lamb) {
    const Vector direction = adam_direction(o, step, g, row);
    w = w - rate * ratio_or_zero(norm(w), norm(direction)) * direction;
  } else {
    const Bounded trust = ratio_or_zero(o.eta * norm(w), norm(g) + decay * norm(w));
    m = Bounded(o.momentum) * m + rate * trust * (g + decay * w);
    w = w - m;
  }
}

}  // namespace embsim::plain
