#include <algorithm>

#include "check/any_input.h"
#include "check/awkward_shapes.h"
#include "check/ops/key_value.h"
#include "check/ops/remap.h"
#include "core/base/zipf.h"

namespace embsim {
namespace {

using Size = std::int64_t;

/// Popular ids that drift, of which there may be far more than slots.
RemapInputs any_remap(Random& random, Module module, int round) {
  RemapInputs inputs{{module, std::array{1, 2, 5, 32, 33, 100, 300}[round % 7]}};
  CollisionOptions& options = inputs.map.options;
  options.buckets = static_cast<int>(std::min<Size>(inputs.map.slots, random.pick({1, 1, 2, 7})));
  if (random.chance(0.5)) options.input_hash_size = random.pick({0, 100});
  const bool wide = random.chance(0.5);
  const ZipfRows popular(inputs.map.slots * random.pick({1, 2, 10}), random.pick({0.0, 1.1}));
  const Size drift = random.pick({0, 3});
  inputs.batches.resize(random.between(2, 6));
  for (Size shift = 0; std::vector<RawId> & ids : inputs.batches) {
    ids.resize(random.pick({0, 1, 33, 100, 257}));
    for (RawId& id : ids) id = wide ? spread(popular(random) + shift) : popular(random) + shift;
    shift += drift;
  }
  return inputs;
}

}  // namespace

std::unique_ptr<Problem> awkward_mch(std::uint64_t seed, int round) {
  Random random(seed, round);
  RemapInputs inputs = any_remap(random, Module::mch, round);
  inputs.map.options.mch = {static_cast<MchPolicy>((seed + round) % 3),
                            random.pick({1, 1, 2, 3}),
                            random.pick({1.0, 1.0, 0.5, 2.0}),
                            random.chance(0.5) ? MchFilter::none : any_of<MchFilter>(random),
                            1.5,
                            0.3,
                            random.pick({0, 0, 1000})};
  return std::make_unique<RemapProblem>(std::move(inputs));
}

std::unique_ptr<Problem> awkward_hash(std::uint64_t seed, int round) {
  Random random(seed, round);
  RemapInputs inputs = any_remap(random, Module::hash, round);
  inputs.map.options.hash = {random.pick({1, 3, 32, 33, 128}),
                             static_cast<HashEviction>((seed + round) % 3), random.pick({0, 1, 2}),
                             random.chance(0.3)};
  return std::make_unique<RemapProblem>(std::move(inputs));
}

std::unique_ptr<Problem> awkward_key_value(std::uint64_t seed, int round) {
  Random random(seed, round);
  KeyValueInputs inputs{.dim = kWidths[round % kWidths.size()],
                        .dtype = kFloatTypes[round % kFloatTypes.size()],
                        .pooling = any_of<Pooling>(random),
                        .optimizer = any_optimizer(random),
                        .cache_sets = random.pick({0, 0, 1, 3})};
  const bool pooled = inputs.pooling != Pooling::none;
  const Size budget = std::clamp(10'000 / inputs.dim, 4, 300);
  const Size distinct = random.pick({1, 6, 1000});
  JaggedBatch batch = any_batch(random, any_shape(random, 1, budget, pooled && random.chance(0.3)),
                                budget, [&](int /*f*/) { return distinct; });
  std::ranges::transform(batch.indices, batch.indices.begin(), spread);
  inputs.batch = TypedBatch(batch, DType::int64, any_int_type(random));
  inputs.grad_output = HostArray(
      DType::fp32, {(pooled ? batch.shape.bags() : std::ssize(batch.indices)) * inputs.dim});
  for (Size i = 0; i < inputs.grad_output.size(); ++i)
    inputs.grad_output.set_number(i, random.signed_unit());
  return std::make_unique<KeyValueProblem>(std::move(inputs));
}

}  // namespace embsim
