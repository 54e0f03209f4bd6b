#include "reference/plain/backward.h"

#include "core/int_array.h"
#include "core/portable/optimizers.h"
#include "core/portable/stochastic_rounding.h"
#include "reference/plain/forward.h"
#include "reference/plain/operators.h"
#include "reference/plain/scalars.h"

namespace embsim::plain {
namespace {

Vector read_row(ConstAnyView array, std::int64_t first, int width) {
  Vector values(width);
  with_scalar(array.dtype(), [&]<class Scalar>(Scalar) {
    const Scalar* row = static_cast<const Scalar*>(array.data()) + first;
    for (int c = 0; c < width; ++c) values[c] = static_cast<float>(row[c]);
  });
  return values;
}

template <class Round>
void write_row(AnyView array, Row row, const Vector& values, const Round& round) {
  with_scalar(array.dtype(), [&]<class Scalar>(Scalar) {
    Scalar* out = static_cast<Scalar*>(array.data()) + row * values.size();
    for (std::size_t c = 0; c < values.size(); ++c) {
      out[c] = static_cast<Scalar>(round(static_cast<float>(values[c].value), static_cast<int>(c)));
    }
  });
}

Bounded dot(const Vector& a, const Vector& b) {
  BoundedSum sum;
  for (std::size_t c = 0; c < a.size(); ++c) sum.add(a[c] * b[c]);
  return sum.total();
}

}  // namespace

ExactStep exact_backward(const BackwardArgs& args, const ForwardArgs& lookup) {
  const IntArray indices(args.batch.indices);
  const View<const float> weights = args.batch.per_sample_weights;
  const double clip = args.optimizer.max_gradient;
  ExactStep step{.rows = {}, .grad_per_sample_weights = std::vector<Bounded>(weights.size())};

  std::map<std::pair<int, Row>, std::vector<BoundedSum>> gradients;
  for_each_exact_bag(lookup, 1, [&](const ExactBag& bag) {
    const int t = lookup.table_index(bag.feature);
    const TrainedTable& table = args.tables[t];
    Vector from_above = read_row(args.grad_output, bag.output_start, table.dim);
    for (Bounded& value : from_above) {
      value = std::clamp(value.value, -clip, clip);
      if (args.pooling == Pooling::mean) value = value / static_cast<double>(bag.length);
    }
    for (std::int64_t i = bag.first_index; i < bag.first_index + bag.length; ++i) {
      if (indices[i] == kPruned) continue;
      auto& sums = gradients.try_emplace({t, indices[i]}, table.dim).first->second;
      for (int c = 0; c < table.dim; ++c) {
        sums[c].add(weights.empty() ? from_above[c] : weights[i] * from_above[c]);
      }
      if (weights.empty()) continue;
      step.grad_per_sample_weights[i] =
          dot(from_above, read_row(table.weights, indices[i] * table.dim, table.dim));
    }
  });

  for (const auto& [place, sums] : gradients) {
    const auto [t, row] = place;
    const TrainedTable& table = args.tables[t];
    const auto [width1, width2] = state_widths(args.optimizer.type, table.dim);
    Vector gradient(table.dim);
    for (int c = 0; c < table.dim; ++c) gradient[c] = sums[c].total();
    step.rows[place] = {read_row(table.weights, row * table.dim, table.dim),
                        read_row(table.momentum1, row * width1, width1),
                        read_row(table.momentum2, row * width2, width2)};
    update_row(args.optimizer, args.step, gradient, step.rows[place]);
  }
  return step;
}

// Stochastic rounding is borrowed from the tuned backends. No check relies on it: they take either
// neighbour of the exact value, and a test of its own looks for bias.
void tbe_backward(Stream& /*stream*/, const BackwardArgs& args, const ForwardArgs& lookup) {
  const ExactStep step = exact_backward(args, lookup);
  const std::uint64_t step_key = portable::Update(args.optimizer, args.step).step_key;
  const auto to_nearest = [](float value, int /*column*/) { return value; };
  for (const auto& [place, exact] : step.rows) {
    const auto [t, row] = place;
    const TrainedTable& table = args.tables[t];
    const DType dtype = table.weights.dtype();
    if (dtype != DType::fp32 && args.optimizer.stochastic_rounding) {
      write_row(table.weights, row, exact.weights,
                portable::StochasticRounding(dtype, step_key, t, row));
    } else {
      write_row(table.weights, row, exact.weights, to_nearest);
    }
    write_row(table.momentum1, row, exact.momentum1, to_nearest);
    write_row(table.momentum2, row, exact.momentum2, to_nearest);
  }
  for (std::int64_t i = 0; i < args.grad_per_sample_weights.size(); ++i) {
    args.grad_per_sample_weights[i] = static_cast<float>(step.grad_per_sample_weights[i].value);
  }
}

}  // namespace embsim::plain
