#include "check/any_input.h"
#include "check/awkward_shapes.h"
#include "check/ops/postproc.h"

namespace embsim {
namespace {

using Size = std::int64_t;

std::vector<float> any_floats(Random& random, Size count) {
  std::vector<float> values(count);
  for (float& value : values) value = random.signed_unit();
  return values;
}

Size any_number(Random& random, PostprocOp op, int features) {
  if (op == PostprocOp::permute_features) return random.below(features);
  return random.pick<Size>({0, 1, 2, 7, 1000, kPast32Bits});
}

}  // namespace

std::unique_ptr<Problem> awkward_postproc(std::uint64_t seed, int round) {
  Random random(seed, round);
  const auto op = static_cast<PostprocOp>(round % kNames<PostprocOp>.size());
  const bool deduplicates = op == PostprocOp::deduplicate_bags;
  const int features = random.pick({1, 2, 9, 40});
  const DType type = any_int_type(random);
  // Few ids and weights, so that bags repeat, or differ in little.
  const Size ids = deduplicates ? random.pick({1, 2, 5}) : 2000;
  JaggedBatch batch =
      any_batch(random, any_shape(random, features, 600, !deduplicates && round % 3 == 1), 900,
                [&](int /*feature*/) { return ids; });
  for (RawId& id : batch.indices) {
    if (type == DType::int64 && random.chance(0.1)) id = spread(random.below(ids));
    if (round % 2 == 1) batch.per_sample_weights.push_back(random.pick({0.3F, 0.3F, 0.0F, -0.0F}));
  }

  PostprocInputs inputs{op, TypedBatch(batch, type, any_int_type(random))};
  inputs.numbers.resize(op == PostprocOp::permute_features ? random.between(1, 12) : features);
  for (Size& number : inputs.numbers) number = any_number(random, op, features);
  inputs.keep = any_of<Keep>(random);
  inputs.negatives = {
      random.pick({1, 3}), seed >> 1, {random.pick<Size>({0, kPast32Bits}), random.pick({1, 4})}};
  inputs.position_weights = any_floats(random, features * random.pick<Size>({1, 3, 50}));
  return std::make_unique<PostprocProblem>(std::move(inputs));
}

std::unique_ptr<Problem> awkward_expansion(std::uint64_t seed, int round) {
  Random random(seed, round);
  const int width = kWidths[round % kWidths.size()];
  const Size samples = width > 100 ? 2 : random.pick({0, 1, 5, 33});
  ExpansionInputs inputs;
  Size pooled = 0;
  Size whole = 0;
  for (int left = width > 500 ? 1 : random.pick({1, 2, 4}); left > 0; --left) {
    const Size bags = random.between(samples > 0 ? 1 : 0, samples + 1);
    inputs.batch_sizes.push_back(bags);
    inputs.dims.push_back(left == 1 ? width : random.pick({1, 4, 33}));
    for (Size s = 0; s < samples; ++s) inputs.inverse_indices.push_back(random.below(bags));
    pooled += bags * inputs.dims.back();
    whole += samples * inputs.dims.back();
  }
  inputs.pooled = any_floats(random, pooled);
  inputs.grad_output = any_floats(random, whole);
  return std::make_unique<ExpansionProblem>(std::move(inputs));
}

}  // namespace embsim
