#include <algorithm>
#include <cmath>

#include "check/any_input.h"
#include "check/awkward_shapes.h"
#include "check/ops/bucketize.h"
#include "check/ops/forward.h"
#include "check/ops/quantize.h"

namespace embsim {
namespace {

using Size = std::int64_t;

RowFormat any_format(Random& random, int bits) {
  return {bits, any_of<RowLayout>(random), random.pick({1, 1, 4, 16})};
}

int bits_of(std::uint64_t seed, int round) {
  return std::array{8, 4, 2, 8, 4, 16, 2}[(seed + round) % 7];
}

HostArray quantized(const HostArray& rows, const RowFormat& format) {
  HostArray bytes = QuantizeProblem(rows, format).expected("bytes");
  bytes.reshape({rows.shape()[0], format.row_bytes(static_cast<int>(rows.shape()[1]))});
  return bytes;
}

TypedPruningMap any_pruning(Random& random, Size rows) {
  if (random.chance(0.2)) return {HostArray(DType::int64, {0}), false};
  const double pruned = random.pick({0.0, 0.5, 1.0});
  std::vector<Row> new_rows(rows);
  for (Row next = 0; Row & row : new_rows) row = random.chance(pruned) ? kPruned : next++;
  if (random.chance(0.5)) return {HostArray(make_pruning_hash_table(new_rows)), true};
  return {converted(new_rows, any_int_type(random)), false};
}

}  // namespace

std::unique_ptr<Problem> awkward_quantize(std::uint64_t seed, int round) {
  Random random(seed, round);
  const int dim = kWidths[round % kWidths.size()];
  HostArray rows(kFloatTypes[round % kFloatTypes.size()],
                 {dim > 200 ? 3 : random.pick({1, 9, 33}), dim});
  for (Row row = 0; row < rows.shape()[0]; ++row) {
    // Whole numbers give ties, and a small spread about a large middle tries the rounded bias.
    const float spread = random.pick({0.0F, 1e-9F, 1e-3F, 1.0F, 1.0F, 15.0F, 2000.0F});
    const float middle = random.pick({0.0F, 0.0F, -1.0F, 100.1F});
    for (int c = 0; c < dim; ++c) {
      const float value = middle + spread * random.signed_unit();
      rows.set_number(row * dim + c, spread == 15 ? std::round(value) : value);
    }
  }
  return std::make_unique<QuantizeProblem>(std::move(rows),
                                           any_format(random, bits_of(seed, round)));
}

std::unique_ptr<Problem> awkward_quantized_forward(std::uint64_t seed, int round) {
  Random random(~seed, ~round);
  ForwardInputs inputs = any_lookup(random, seed, round);
  const auto floats = std::exchange(inputs.tables, std::make_shared<CheckTables>());
  RowFormat format = any_format(random, bits_of(seed, round));
  for (int t = 0; t < floats->size(); ++t) {
    const bool differs = t > 0 && inputs.pooling != Pooling::none && random.chance(0.5);
    if (differs) format = any_format(random, random.pick({2, 4, 8, 16}));
    const HostArray& rows = floats->at(t);
    inputs.tables->add(floats->name(t),
                       differs && random.chance(0.2) ? rows : quantized(rows, format),
                       {{}, floats->on_host()[t].dim, format});
  }
  return std::make_unique<ForwardProblem>(std::move(inputs));
}

std::unique_ptr<Problem> awkward_pruned(std::uint64_t seed, int round) {
  Random random(seed, round);
  std::vector<Size> rows(random.pick({1, 2, 9, 40}));
  std::vector<TypedPruningMap> maps;
  for (Size& height : rows) {
    height = random.pick({1, 16, 17, 300});
    maps.push_back(any_pruning(random, height));
  }
  const JaggedBatch batch =
      any_batch(random, any_shape(random, static_cast<int>(rows.size()), 300, round % 3 == 1), 600,
                [&](int f) { return maps[f].hashed ? 2 * rows[f] : rows[f]; });
  const DType type = any_int_type(random);
  return std::make_unique<PrunedProblem>(std::move(maps),
                                         TypedBatch(batch, type, any_int_type(random)));
}

std::unique_ptr<Problem> awkward_bucketize(std::uint64_t seed, int round) {
  Random random(seed, round);
  const int ranks = std::array{1, 2, 3, 8, 33}[round % 5];
  const DType type = any_int_type(random);
  std::vector<Blocks> blocks(random.pick({1, 2, 9, 40}));
  for (Blocks& one : blocks) {
    one = {random.pick<Size>({0, 1, 7, 1000, kPast32Bits, Size{1} << 61}),
           random.pick({0, 0, ranks, 4 * ranks, 5}), random.chance(0.3), random.chance(0.5)};
  }
  JaggedBatch batch = any_batch(
      random, any_shape(random, static_cast<int>(blocks.size()), 1500 / ranks, round % 3 == 1), 600,
      [&](int f) { return 1 + std::min<Size>(blocks[f].size, 1000) * 2 * ranks; });
  for (RawId& id : batch.indices) {
    if (type == DType::int64 && random.chance(0.2)) id = spread(random.below(50));
    if (round % 2 == 1) batch.per_sample_weights.push_back(random.signed_unit());
  }
  return std::make_unique<BucketizeProblem>(std::move(blocks), ranks,
                                            TypedBatch(batch, type, any_int_type(random)));
}

}  // namespace embsim
