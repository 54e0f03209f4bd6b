#include "reference/check/awkward_shapes.h"

#include <algorithm>
#include <functional>

#include "core/names.h"
#include "core/zipf.h"
#include "reference/check/backward.h"
#include "reference/check/bounds_check.h"
#include "reference/check/cache_directory.h"
#include "reference/check/forward.h"
#include "reference/check/linearize.h"
#include "reference/check/unique.h"

namespace embsim {
namespace {

constexpr std::array kWidths{1,  2,  3,  4,   5,   7,   8,   12,  15,  16,  17,   24,  31,
                             32, 36, 64, 100, 127, 128, 129, 136, 256, 514, 1028, 4096};
constexpr std::array kFloatTypes{DType::fp32, DType::fp16, DType::bf16};
static_assert(kAwkwardRounds == kWidths.size() * kFloatTypes.size());

using Size = std::int64_t;
constexpr Size kPast32Bits = (Size{1} << 32) + 77;

DType any_float_type(Random& random) { return kFloatTypes[random.below(kFloatTypes.size())]; }
DType any_int_type(Random& random) { return random.pick({DType::int32, DType::int64}); }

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

/// Mostly short bags with a few long ones, and about `lookups` ids at most.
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

/// Skewed ids in [0, sentinel], with the sentinel itself now and then.
std::vector<LinearId> any_ids(Random& random, Size count, LinearId sentinel, Size distinct) {
  distinct = std::min(distinct, sentinel);
  const ZipfRows popular(std::max<Size>(1, distinct), random.pick({0.0, 0.8, 1.3}));
  const double sentinels = distinct == 0 ? 1 : random.pick({0.0, 0.05});
  std::vector<LinearId> ids(count);
  for (LinearId& id : ids) {
    id = random.chance(sentinels) ? sentinel
                                  : sentinel - 1 - popular(random) * (sentinel / distinct);
  }
  return ids;
}

ForwardInputs any_lookup(Random& random, std::uint64_t seed, int round, bool cached = false) {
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

Optimizer any_optimizer(Random& random, OptimizerType type) {
  using enum OptimizerType;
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

std::unique_ptr<Problem> any_step(Random& random, ForwardInputs lookup) {
  const auto type = static_cast<OptimizerType>(random.below(kNames<OptimizerType>.size()));
  const Optimizer optimizer = any_optimizer(random, type);
  return std::make_unique<BackwardProblem>(random_step(std::move(lookup), optimizer, random));
}

}  // namespace

std::unique_ptr<Problem> awkward_forward(std::uint64_t seed, int round) {
  Random random(seed, round);
  return std::make_unique<ForwardProblem>(any_lookup(random, seed, round));
}

std::unique_ptr<Problem> awkward_backward(std::uint64_t seed, int round) {
  Random random(~seed, round);
  return any_step(random, any_lookup(random, seed, round));
}

std::unique_ptr<Problem> awkward_cached(std::uint64_t seed, int round) {
  Random random(seed, ~round);
  ForwardInputs lookup = any_lookup(random, seed, round, /*cached=*/true);
  if (random.chance(0.5)) return any_step(random, std::move(lookup));
  return std::make_unique<ForwardProblem>(std::move(lookup));
}

std::unique_ptr<Problem> awkward_bounds(std::uint64_t seed, int round) {
  Random random(seed, round);
  const auto mode =
      std::array{BoundsCheckMode::warning, BoundsCheckMode::ignore, BoundsCheckMode::warning,
                 BoundsCheckMode::fatal}[(seed + round) % 4];
  std::vector<Size> rows(random.pick({1, 2, 9, 70}));
  for (Size& height : rows) height = random.pick<Size>({1, 10, 1'000'000'000});
  JaggedBatch batch =
      any_batch(random, any_shape(random, static_cast<int>(rows.size()), 600, round % 3 == 1), 1200,
                [&](int f) { return rows[f]; });

  const DType type = any_int_type(random);
  const Size far = type == DType::int32 ? (Size{1} << 31) - 1 : Size{1} << 62;
  for (auto* values : {&batch.indices, &batch.offsets}) {
    const double share = mode == BoundsCheckMode::fatal ? 0 : random.pick({0.0, 0.01, 0.3});
    for (Size& value : *values) {
      if (random.chance(share))
        value = random.pick<Size>({-far, -2, value - 3, value + 3, 10, far});
    }
  }
  return std::make_unique<BoundsProblem>(rows, TypedBatch(batch, type, type), mode);
}

std::unique_ptr<Problem> awkward_row_idx(std::uint64_t seed, int round) {
  Random random(seed, round);
  const DType type = any_int_type(random);
  const Size height = type == DType::int32 ? 500'000'000 : kPast32Bits;
  const CacheSpace space({height, -1, 0, height, 2 * height});
  const Size count = std::array{0, 1, 33, 257, 600}[round % 5];
  HostArray features(any_int_type(random), {count});
  HostArray rows(type, {count});
  for (Size i = 0; i < count; ++i) {
    features.set_integer(i, random.below(space.features()));
    rows.set_integer(i, random.pick<Size>({kPruned, 0, height - 1, random.below(height)}));
  }
  return std::make_unique<RowIdxProblem>(space, std::move(features), std::move(rows));
}

std::unique_ptr<Problem> awkward_linearize(std::uint64_t seed, int round) {
  Random random(seed, round);
  const DType index_type = any_int_type(random);
  const Size tallest = index_type == DType::int32 ? Size{1} << 31 : Size{1} << 50;
  std::vector<TableSpec> tables(random.pick({1, 2, 6}));
  for (TableSpec& table : tables) {
    table.rows = random.pick<Size>({1, 10, 1'500'000'000, tallest});
    table.placement = random.chance(0.75) ? Placement::cached : Placement::device;
  }
  std::vector<int> table_of(std::array{1, 2, 3, 9, 33, 257, 600}[round % 7]);
  for (int& table : table_of) table = static_cast<int>(random.below(std::ssize(tables)));

  const auto features = static_cast<int>(table_of.size());
  JaggedBatch batch = any_batch(random, any_shape(random, features, 1500, round % 2 == 1), 3000,
                                [&](int f) { return tables[table_of[f]].rows; });
  Size base = 0;
  if (round % 3 == 2) {
    base = random.between(0, std::ssize(batch.indices));
    batch.indices.resize(random.between(base, std::ssize(batch.indices)));
    batch.indices.erase(batch.indices.begin(), batch.indices.begin() + base);
  }
  return std::make_unique<LinearizeProblem>(
      CacheSpace(tables, table_of), TypedBatch(batch, index_type, any_int_type(random)), base);
}

std::unique_ptr<Problem> awkward_unique(std::uint64_t seed, int round) {
  Random random(seed, round);
  const Size count = std::array{0, 1, 2, 31, 33, 255, 256, 257, 1023, 2500}[round % 10];
  const auto max_index =
      random.pick<Size>({0, 1, 255, 256, 100'000, kPast32Bits, Size{1} << 33, (Size{1} << 62) + 5});
  const Size distinct = random.pick({1, 20, 5000});
  return std::make_unique<UniqueProblem>(any_ids(random, count, max_index, distinct), max_index);
}

std::unique_ptr<Problem> awkward_prefetch(std::uint64_t seed, int round) {
  using enum CacheAlgorithm;
  Random random(seed, round);
  CacheConfig config{
      .sets = std::array{1, 2, 3, 7, 8, 33, 70}[round % 7],
      .sentinel = random.pick<Size>(
          {40, 5000, 5000, (Size{1} << 32) - 2, (Size{1} << 32) - 1, kPast32Bits, Size{1} << 62}),
      .algorithm = std::array{lru, lfu, lru, lfu, direct_mapped}[(seed + round) % 5]};
  if (config.algorithm == lfu) config.sentinel = random.pick({0, 40, 5000, 5000, 100'000});
  if (config.algorithm == direct_mapped) config.sets *= random.pick({1, 13});
  const int depth = config.algorithm == lru ? random.pick({0, 1, 3}) : 0;
  config.locking = depth > 0;
  if (config.algorithm == lru) config.multipass = {random.pick({1, 1, 3}), random.pick({1, 100})};
  const Size lines = std::max<Size>(config.sets * config.ways(), kCacheWays);
  const Size distinct = lines * random.pick({1, 2, 10});
  std::vector<std::vector<LinearId>> batches(random.between(2, 8));
  for (auto& ids : batches) {
    const auto count = random.pick<Size>({0, 1, 33, 257, lines / 3, lines / 3, lines, 2 * lines});
    ids = any_ids(random, std::min<Size>(count, 1500), config.sentinel, distinct);
  }
  return std::make_unique<PrefetchProblem>(std::make_shared<CheckDirectories>(config, depth),
                                           std::move(batches));
}

}  // namespace embsim
