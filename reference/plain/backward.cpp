#include "reference/plain/backward.h"

#include <map>
#include <utility>

#include "reference/plain/forward.h"
#include "reference/plain/integers.h"
#include "reference/plain/operators.h"
#include "reference/plain/rows.h"

namespace embsim::plain {
namespace {

Vector read_vector(StoredRow row, int width) {
  const Eigen::ArrayXd values = read_row(row, width);
  Vector vector(width);
  std::copy(values.begin(), values.end(), std::begin(vector));
  return vector;
}

Eigen::ArrayXd values_of(const Vector& vector) {
  return Eigen::ArrayXd::NullaryExpr(std::ssize(vector), [&](auto c) { return vector[c].value; });
}

/// The gradient of each row in the bag, before its per-sample weight.
Vector from_above(const BackwardArgs& args, const Bag& bag, int dim) {
  const double clip = args.optimizer.max_gradient;
  Vector gradient = read_vector(elements_from(args.grad_output, bag.output_start), dim);
  for (Bounded& value : gradient) {
    value = std::clamp(value.value, -clip, clip);
    if (args.pooling == Pooling::mean) value = value / static_cast<double>(bag.length);
  }
  return gradient;
}

struct Use {
  const Bag* bag;
  std::int64_t position;
};

Vector sum_gradient(const BackwardArgs& args, const std::vector<Use>& uses, int dim) {
  const View<const float> weights = args.batch.per_sample_weights;
  std::vector<BoundedSum> sums(dim);
  for (const auto [bag, i] : uses) {
    const Vector term = from_above(args, *bag, dim);
    for (int c = 0; c < dim; ++c) sums[c].add(weights.empty() ? term[c] : weights[i] * term[c]);
  }
  Vector gradient(dim);
  for (int c = 0; c < dim; ++c) gradient[c] = sums[c].total();
  return gradient;
}

}  // namespace

void for_each_exact_update(const BackwardArgs& args, const ForwardArgs& lookup,
                           const CachedRows& cache,
                           const std::function<void(const ExactUpdate&)>& visit) {
  const Integers indices{args.batch.indices};
  const std::vector<Bag> bags = list_bags(lookup);
  std::map<std::pair<int, Row>, std::vector<Use>> uses_of_row;
  for (const Bag& bag : bags) {
    for (std::int64_t i = bag.first_index; i < bag.first_index + bag.length; ++i) {
      if (indices[i] == kPruned) continue;
      uses_of_row[{lookup.table_index(bag.feature), indices[i]}].push_back({&bag, i});
    }
  }

  for (const auto& [key, uses] : uses_of_row) {
    const auto [t, row] = key;
    const TrainedTable& table = args.tables[t];
    const auto [width1, width2] = state_widths(args.optimizer.type, table.dim);
    const StoredRow place = find_row(lookup.tables[t], row, cache, uses.front().position);
    ExactUpdate update{t,
                       row,
                       place,
                       sum_gradient(args, uses, table.dim),
                       {read_vector(place, table.dim),
                        read_vector(elements_from(table.momentum1, row * width1), width1),
                        read_vector(elements_from(table.momentum2, row * width2), width2)}};
    update.after = update.before;
    update_row(args.optimizer, args.step, update.gradient, update.after);
    visit(update);
  }
}

std::vector<Bounded> exact_weight_gradients(const BackwardArgs& args, const ForwardArgs& lookup,
                                            const CachedRows& cache) {
  const Integers indices{args.batch.indices};
  std::vector<Bounded> gradients(args.batch.per_sample_weights.size());
  if (gradients.empty()) return gradients;
  for (const Bag& bag : list_bags(lookup)) {
    const TableView& table = lookup.table_of(bag.feature);
    const Vector above = from_above(args, bag, table.dim);
    for (std::int64_t i = bag.first_index; i < bag.first_index + bag.length; ++i) {
      if (indices[i] == kPruned) continue;
      const Vector row = read_vector(find_row(table, indices[i], cache, i), table.dim);
      BoundedSum dot;
      for (int c = 0; c < table.dim; ++c) dot.add(above[c] * row[c]);
      gradients[i] = dot.total();
    }
  }
  return gradients;
}

void tbe_backward(Stream& /*stream*/, const BackwardArgs& args, const ForwardArgs& lookup,
                  const CachedRows& cache) {
  if (!args.grad_per_sample_weights.empty()) {
    const std::vector<Bounded> gradients = exact_weight_gradients(args, lookup, cache);
    for (std::int64_t i = 0; i < std::ssize(gradients); ++i) {
      args.grad_per_sample_weights[i] = static_cast<float>(gradients[i].value);
    }
  }
  const auto step_key_of = [&](std::uint64_t seed) {
    return murmur_finaliser(murmur_finaliser(seed) + args.step);
  };
  const std::uint64_t step_key = step_key_of(args.optimizer.seed);
  for_each_exact_update(args, lookup, cache, [&](const ExactUpdate& update) {
    const TrainedTable& table = args.tables[update.table];
    const auto& [weights, first, second] = update.after;
    std::optional<StochasticRounding> round;
    if (args.optimizer.stochastic_rounding && cache.tags != nullptr) {
      round = {step_key, cache.tags[update.row].table, cache.tags[update.row].key};
    } else if (args.optimizer.stochastic_rounding) {
      const Row first_row = cache.first_rows == nullptr ? 0 : cache.first_rows[update.table];
      round = {step_key, update.table, first_row + update.row};
    }
    if (round && cache.table_seeds != nullptr) {
      round->step_key = step_key_of(cache.table_seeds[std::exchange(round->table, 0)]);
    }
    write_row(update.place, values_of(weights), round);
    write_row(elements_from(table.momentum1, update.row * std::ssize(first)), values_of(first));
    write_row(elements_from(table.momentum2, update.row * std::ssize(second)), values_of(second));
  });
}

}  // namespace embsim::plain
