#include "check/awkward_shapes.h"

#include <algorithm>

#include "check/any_input.h"
#include "check/ops/backward.h"
#include "check/ops/bounds_check.h"
#include "check/ops/cache_directory.h"
#include "check/ops/forward.h"
#include "check/ops/linearize.h"
#include "check/ops/unique.h"
#include "core/base/zipf.h"

namespace embsim {
namespace {

using Size = std::int64_t;

static_assert(kAwkwardRounds == kWidths.size() * kFloatTypes.size());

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

std::unique_ptr<Problem> any_step(Random& random, ForwardInputs lookup) {
  const Optimizer optimizer = any_optimizer(random);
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
