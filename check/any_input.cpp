#include "check/any_input.h"

#include <algorithm>
#include <limits>

#include "core/base/zipf.h"

namespace embsim {
namespace {

using Size = std::int64_t;

}  // namespace

std::vector<float> any_floats(Random& random, std::int64_t count) {
  std::vector<float> values(count);
  for (float& value : values) value = random.signed_unit();
  return values;
}

BatchShape any_shape(Random& random, int features, Size most_bags, bool variable) {
  const Size batch = std::min(random.pick<Size>({1, 2, 7, 31, 33, 65, 257, 1023}),
                              std::max<Size>(1, most_bags / features));
  if (!variable) return BatchShape::fixed(features, random.chance(0.03) ? 0 : batch);

  const Size ranks = random.pick({1, 2, 3, 8});
  std::vector<std::vector<Size>> sizes(features, std::vector<Size>(ranks));
  for (auto& feature : sizes) {
    if (random.chance(0.15)) continue;
    for (Size& size : feature) size = random.between(0, ceil_div(2 * batch, ranks));
  }
  return BatchShape::variable(sizes);
}

JaggedBatch any_batch(Random& random, BatchShape shape, Size lookups,
                      const std::function<Size(int)>& rows_of) {
  JaggedBatch batch{.shape = std::move(shape)};
  const Size typical = std::min(random.pick<Size>({1, 2, 4, 9, 40}),
                                1 + lookups / std::max<Size>(1, batch.shape.bags()));
  const double pruned = random.pick({0.0, 0.0, 0.1});
  for (int f = 0; f < batch.shape.features(); ++f) {
    const bool no_ids = random.chance(0.1);
    for (Size bag = batch.shape.first_bag(f); bag < batch.shape.first_bag(f + 1); ++bag) {
      const bool is_long = random.chance(0.05) && std::ssize(batch.indices) < lookups;
      const Size length = is_long ? random.pick({31, 32, 33, 64, 130}) : random.between(0, typical);
      for (Size i = 0; i < (no_ids ? 0 : length); ++i) {
        const Row row = random.chance(0.1) ? rows_of(f) - 1 : random.below(rows_of(f));
        batch.indices.push_back(random.chance(pruned) ? kPruned : row);
      }
      batch.offsets.push_back(std::ssize(batch.indices));
    }
  }
  return batch;
}

RawId spread(std::int64_t number) {
  using Limits = std::numeric_limits<RawId>;
  constexpr std::array<RawId, 5> kExtremes{0, -1, Limits::max(), Limits::min(), Limits::max() - 1};
  return in_range(number, kExtremes.size()) ? kExtremes[number]
                                            : static_cast<RawId>(fmix64(number));
}

ForwardInputs any_lookup(Random& random, std::uint64_t seed, int round, bool cached) {
  ForwardInputs inputs;
  inputs.pooling =
      std::array{Pooling::sum, Pooling::mean, Pooling::sum, Pooling::none}[(seed + round) % 4];
  inputs.output_dtype = random.chance(0.5) ? DType::fp32 : any_float_type(random);
  const bool pooled = inputs.pooling != Pooling::none;
  const int width = kWidths[round % kWidths.size()];
  const DType dtype = kFloatTypes[round % kFloatTypes.size()];
  if (cached) {
    inputs.cache_lines = random.pick({dtype, dtype == DType::fp32 ? DType::fp16 : DType::fp32});
  }

  std::vector<Size> rows(random.pick({1, 2, 3, 5}));
  for (std::size_t t = 0; t < rows.size(); ++t) {
    const bool differs = pooled && t > 0 && random.chance(0.6);
    rows[t] = random.pick({1, 3, 50});
    inputs.tables->add_random(std::to_string(t), rows[t],
                              differs ? kWidths[random.below(21)] : width,
                              differs && random.chance(0.3) ? any_float_type(random) : dtype,
                              random, inputs.cache_lines.value_or(DType::fp32));
  }
  const int features = width <= 36 ? random.pick({1, 2, 5, 40, 300}) : random.pick({1, 2, 5});
  inputs.feature_table_map.push_back(0);
  for (int f = 1; f < features; ++f) {
    inputs.feature_table_map.push_back(static_cast<int>(random.below(std::ssize(rows))));
  }

  const Size budget = std::clamp(40'000 / width, 8, 1023);
  JaggedBatch batch = any_batch(
      random, any_shape(random, features, budget, pooled && features < 300 && random.chance(0.4)),
      2 * budget, [&](int f) { return rows[inputs.feature_table_map[f]]; });
  if (pooled && random.chance(0.5)) {
    batch.per_sample_weights.resize(batch.indices.size());
    for (float& weight : batch.per_sample_weights) weight = 3 * random.signed_unit();
  }
  const DType index_type = any_int_type(random);
  inputs.batch = TypedBatch(batch, index_type, any_int_type(random));
  return inputs;
}

Optimizer any_optimizer(Random& random) {
  using enum OptimizerType;
  const auto type = any_of<OptimizerType>(random);
  Optimizer optimizer{.type = type,
                      .learning_rate = random.pick({0.05F, 0.7F}),
                      .eps = random.pick({1e-8F, 0.01F}),
                      .eta = 0.3F,
                      .stochastic_rounding = random.chance(0.5),
                      .seed = random.next()};
  if (random.chance(0.3)) optimizer.max_gradient = 0.5;
  if (type != exact_sgd && type != exact_adagrad && random.chance(0.7)) {
    optimizer.weight_decay = 0.2F;
    optimizer.weight_decay_mode = random.pick({WeightDecayMode::l2, WeightDecayMode::decouple});
  }
  if (type == exact_row_wise_adagrad) optimizer.max_norm = random.pick({0.0F, 0.7F, 4.0F});
  return optimizer;
}

std::vector<LinearId> any_ids(Random& random, std::int64_t count, LinearId sentinel,
                              std::int64_t distinct) {
  distinct = std::min(distinct, sentinel);
  const ZipfRows popular(std::max<std::int64_t>(1, distinct), random.pick({0.0, 0.8, 1.3}));
  const double sentinels = distinct == 0 ? 1 : random.pick({0.0, 0.05});
  std::vector<LinearId> ids(count);
  for (LinearId& id : ids) {
    id = random.chance(sentinels) ? sentinel
                                  : sentinel - 1 - popular(random) * (sentinel / distinct);
  }
  return ids;
}

RowFormat any_format(Random& random, int bits) {
  return {bits, any_of<RowLayout>(random), random.pick({1, 1, 4, 16})};
}

int bits_in_turn(std::uint64_t seed, int round) {
  return std::array{8, 4, 2, 8, 4, 16, 2}[(seed + round) % 7];
}

}  // namespace embsim
