#include "check/any_input.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "core/base/zipf.h"
#include "core/ops/preconditions.h"

namespace embsim {
namespace {

using Size = std::int64_t;

BatchShape any_shape(Random& random, const Draw& draw, const BatchBudget& budget) {
  const int features = budget.features;
  const Size batch =
      draw.at_most("max_batch_size", std::min(random.pick<Size>({1, 2, 7, 31, 33, 65, 257, 1023}),
                                              std::max<Size>(1, budget.bags / features)));
  if (!budget.variable) return BatchShape::fixed(features, random.chance(0.03) ? 0 : batch);

  const Size ranks = random.pick({1, 2, 3, 8});
  std::vector<std::vector<Size>> sizes(features, std::vector<Size>(ranks));
  for (auto& feature : sizes) {
    if (random.chance(0.15)) continue;
    for (Size total = 0; Size & size : feature) {
      const Size drawn = random.between(0, ceil_div(2 * batch, ranks));
      size = draw.at_most("max_batch_size", total + drawn) - total;
      total += size;
    }
  }
  return BatchShape::variable(sizes);
}

/// The rows of a given table that have values: all of a short table, and otherwise those that are
/// `looked_up`, with some neighbours that must not change.
Parts rows_with_values(Row height, Parts looked_up) {
  if (height <= 64) return all_parts(height);
  for (auto i = std::ssize(looked_up) - 1; i >= 0; i -= 8)
    looked_up.push_back((looked_up[i] + 1) % height);
  looked_up.push_back(height - 1);
  std::ranges::sort(looked_up);
  looked_up.erase(std::unique(looked_up.begin(), looked_up.end()), looked_up.end());
  return looked_up;
}

/// Adds the given tables to `inputs`, and returns the given batch with the ids of those. A tall
/// table's last row is far larger than the rest, so that it is missed even in the longest bag.
JaggedBatch add_given_tables(Random& random, const GivenLookups& given, DType dtype,
                             ForwardInputs& inputs) {
  const std::vector<int>& table_of = inputs.feature_table_map = given.feature_table_map;
  JaggedBatch batch = given.batch;
  std::vector<Parts> rows(given.rows.size());
  for (int f = 0; f < batch.shape.features(); ++f) {
    std::ranges::remove_copy(batch.indices_of(f), std::back_inserter(rows[table_of[f]]), kPruned);
  }
  for (int t = 0; t < std::ssize(rows); ++t) {
    rows[t] = rows_with_values(given.rows[t], std::move(rows[t]));
    const bool is_tall = std::ssize(rows[t]) < given.rows[t];
    const int dim = given.dims[t];
    HostArray table(given.dtypes.empty() ? dtype : given.dtypes[t], {std::ssize(rows[t]), dim});
    for (Size i = 0; i < table.size(); ++i) {
      const float scale = is_tall && i >= table.size() - dim ? 32 : 0.0625F;
      table.set_number(i, scale * one_sided(random, i % dim));
    }
    inputs.tables->add(std::to_string(t), std::move(table));
    if (is_tall) inputs.tables->make_tall({t, given.rows[t], rows[t]});
  }
  for (int f = 0; f < batch.shape.features(); ++f) {
    const Parts& listed = rows[table_of[f]];
    for (Size i = batch.first_index(f); i < batch.first_index(f + 1); ++i) {
      Row& id = batch.indices[i];
      if (id != kPruned) id = std::ranges::lower_bound(listed, id) - listed.begin();
    }
  }
  return batch;
}

/// Adds short tables to `inputs`, and returns a batch on them.
JaggedBatch add_awkward_tables(Random& random, Draw& draw, int width, DType dtype,
                               ForwardInputs& inputs) {
  const bool pooled = inputs.pooling != Pooling::none;
  const bool mixes = draw.allows("mixed_tables");
  std::vector<Size> rows(draw.at_most("max_tables", random.pick({1, 2, 3, 5})));
  for (std::size_t t = 0; t < rows.size(); ++t) {
    const bool differs = pooled && t > 0 && random.chance(0.6) && mixes;
    rows[t] = draw.at_most("max_rows", random.pick({1, 3, 50}));
    const DType type =
        differs && random.chance(0.3) ? draw.float_type("dtype", any_float_type(random)) : dtype;
    const int dim = differs ? draw.dim(kWidths[random.below(21)]) : width;
    inputs.tables->add_random(std::to_string(t), rows[t], dim, type, random,
                              inputs.cache_lines.value_or(DType::fp32));
  }
  const bool shares = draw.allows("shared_tables");
  const int drawn = width <= 36 ? random.pick({1, 2, 5, 40, 300}) : random.pick({1, 2, 5});
  const int features = draw.features(shares ? drawn : inputs.tables->size());
  inputs.feature_table_map.push_back(0);
  for (int f = 1; f < features; ++f)
    inputs.feature_table_map.push_back(shares ? static_cast<int>(random.below(std::ssize(rows)))
                                              : f);

  const Size bags = std::clamp(40'000 / width, 8, 1023);
  return any_batch(random, draw,
                   {features, bags, 2 * bags, pooled && features < 300 && random.chance(0.4)},
                   [&](int f) { return rows[inputs.feature_table_map[f]]; });
}

}  // namespace

std::vector<float> any_floats(Random& random, std::int64_t count) {
  std::vector<float> values(count);
  for (float& value : values) value = random.signed_unit();
  return values;
}

float one_sided(Random& random, std::int64_t column) {
  const float size = 0.625F + 0.375F * random.signed_unit();
  return std::popcount(static_cast<std::uint64_t>(column)) % 2 == 0 ? size : -size;
}

JaggedBatch any_batch(Random& random, Draw& draw, const BatchBudget& budget,
                      const std::function<Size(int)>& rows_of) {
  if (draw.given) return draw.given->batch;
  const auto [features, bags, lookups, variable] = budget;
  JaggedBatch batch{any_shape(
      random, draw, {features, bags, lookups, draw.allows("variable_batch") && variable})};
  const bool prunes = draw.allows("pruned_ids");
  const Size longest = draw.at_most("max_bag_length", std::numeric_limits<Size>::max());
  const Size typical = std::min(random.pick<Size>({1, 2, 4, 9, 40}),
                                1 + lookups / std::max<Size>(1, batch.shape.bags()));
  const double pruned = random.pick({0.0, 0.0, 0.1});
  for (int f = 0; f < batch.shape.features(); ++f) {
    const bool no_ids = random.chance(0.1);
    for (Size bag = batch.shape.first_bag(f); bag < batch.shape.first_bag(f + 1); ++bag) {
      const bool is_long = random.chance(0.05) && std::ssize(batch.indices) < lookups;
      const Size length = is_long ? random.pick({31, 32, 33, 64, 130}) : random.between(0, typical);
      for (Size i = 0; i < (no_ids ? 0 : std::min(length, longest)); ++i) {
        const Row row = random.chance(0.1) ? rows_of(f) - 1 : random.below(rows_of(f));
        batch.indices.push_back(random.chance(pruned) && prunes ? kPruned : row);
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

ForwardInputs any_lookup(Random& random, Draw& draw, bool cached) {
  constexpr std::array kPoolings{Pooling::sum, Pooling::mean, Pooling::sum, Pooling::none};
  ForwardInputs inputs{.pooling = draw.choose("pooling", kPoolings[(draw.seed + draw.round) % 4])};
  inputs.output_dtype =
      draw.float_type("output_dtype", random.chance(0.5) ? DType::fp32 : any_float_type(random));
  const int width = draw.dim(kWidths[draw.round % kWidths.size()]);
  const DType dtype = draw.float_type("dtype", kFloatTypes[draw.round % kFloatTypes.size()]);
  if (cached) {
    inputs.cache_lines = random.pick({dtype, dtype == DType::fp32 ? DType::fp16 : DType::fp32});
  }

  JaggedBatch batch = draw.given ? add_given_tables(random, *draw.given, dtype, inputs)
                                 : add_awkward_tables(random, draw, width, dtype, inputs);
  const bool pooled = inputs.pooling != Pooling::none;
  if (draw.choose("per_sample_weights", pooled && random.chance(0.5)) && pooled) {
    batch.per_sample_weights.resize(batch.indices.size());
    for (float& weight : batch.per_sample_weights)
      weight = draw.given ? one_sided(random, 0) : 3 * random.signed_unit();
  }
  const DType index_type = draw.index_type(any_int_type(random));
  inputs.batch = TypedBatch(batch, index_type, draw.offset_type(any_int_type(random)));
  return inputs;
}

Optimizer any_optimizer(Random& random, Draw& draw) {
  using enum OptimizerType;
  const auto type = draw.choose("optimizer", any_of<OptimizerType>(random));
  Optimizer optimizer{.type = type,
                      .learning_rate = random.pick({0.05F, 0.7F}),
                      .eps = random.pick({1e-8F, 0.01F}),
                      .eta = 0.3F,
                      .stochastic_rounding = random.chance(0.5),
                      .seed = random.next()};
  draw.choose(only(fields_of(optimizer), {"learning_rate", "eps", "beta1", "beta2", "eta",
                                          "momentum", "stochastic_rounding"}));
  if (draw.choose("max_gradient", random.chance(0.3))) optimizer.max_gradient = 0.5;

  const bool can_decay = type != exact_sgd && type != exact_adagrad;
  auto mode = WeightDecayMode::none;
  const bool decays = draw.choose("weight_decay", can_decay && random.chance(0.7)) && can_decay;
  if (decays) mode = random.pick({WeightDecayMode::l2, WeightDecayMode::decouple});
  optimizer.weight_decay_mode = draw.choose("weight_decay_mode", mode);
  const bool is_row_wise = type == exact_row_wise_adagrad;
  if (decays && (!is_row_wise || optimizer.weight_decay_mode != WeightDecayMode::none))
    optimizer.weight_decay = 0.2F;

  const float norm = is_row_wise ? random.pick({0.0F, 0.7F, 4.0F}) : 0;
  if (draw.choose("max_norm", norm > 0) && is_row_wise) optimizer.max_norm = std::max(norm, 0.7F);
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

RowFormat any_format(Random& random, Draw& draw, int bits) {
  RowFormat format{bits, any_of<RowLayout>(random), random.pick({1, 1, 4, 16})};
  draw.choose(fields_of(format));
  require_row_format(format);
  return format;
}

int bits_in_turn(const Draw& draw) {
  return std::array{8, 4, 2, 8, 4, 16, 2}[(draw.seed + draw.round) % 7];
}

}  // namespace embsim
