#include <map>

#include "check/ops/backward.h"
#include "check/ops/caching.h"
#include "check/registry.h"
#include "core/base/text.h"
#include "core/base/zipf.h"
#include "core/names.h"
#include "tests/device/steps.h"

namespace embsim::device {
namespace {

constexpr int kFeatures = 8;

JaggedBatch skewed_batch(std::int64_t batch_size, std::int64_t rows, Random& random) {
  const ZipfRows popularity(rows, 1.05);
  JaggedBatch batch{BatchShape::fixed(kFeatures, batch_size)};
  for (std::int64_t bag = 0; bag < batch.shape.bags(); ++bag) {
    for (auto left = random.below(41); left > 0; --left)
      batch.indices.push_back(popularity(random));
    batch.offsets.push_back(std::ssize(batch.indices));
  }
  return batch;
}

}  // namespace

void check_awkward_shapes(const Device& device, int seeds, int rounds, Log& log) {
  const auto stream = device.backend.make_stream({});
  for (int seed = 0; seed < seeds; ++seed) {
    std::map<std::string, Verdict> by_op;
    for (int round = 0; round < rounds; ++round) {
      for (const CheckedOperator& checked : checked_operators()) {
        const auto problem = checked.awkward(seed, round);
        Verdict verdict = problem->check(*stream);
        if (!verdict.passed()) verdict.failure.insert(0, fmt::format("round {}: ", round));
        by_op[std::string(problem->op())].add(verdict);
      }
    }
    for (const auto& [op, verdict] : by_op) log.write(op, fmt::format("seed {}", seed), verdict);
  }
}

void check_large_batches(const Device& device, Log& log) {
  const std::int64_t batch_size = device.rehearsal ? 16 : 4096;
  const std::int64_t rows = batch_size * 16;
  const auto stream = device.backend.make_stream({});
  const auto check = [&](const std::string& shape, const Problem& problem) {
    log.write(problem.op(), shape, problem.check(*stream));
  };
  Random random(0);
  const auto next_batch = [&] {
    return TypedBatch(skewed_batch(batch_size, rows, random), DType::int64, DType::int64);
  };

  for (const DType dtype : {DType::fp32, DType::fp16, DType::bf16}) {
    ForwardInputs inputs{.feature_table_map = std::vector(kFeatures, 0), .batch = next_batch()};
    inputs.tables->add_random("0", rows, 128, dtype, random);
    for (const Pooling pooling : {Pooling::sum, Pooling::none}) {
      inputs.pooling = pooling;
      check(fmt::format("{}, {}", name_of(dtype), name_of(pooling)), *forward_problem(inputs));
    }
    inputs.pooling = Pooling::sum;
    for (const auto lines : {std::optional<DType>(), std::optional(dtype)}) {
      inputs.cache_lines = lines;
      check(std::string(name_of(dtype)),
            BackwardProblem(
                random_step(inputs, {.type = OptimizerType::exact_row_wise_adagrad}, random)));
    }
    check(std::string(name_of(dtype)), *forward_problem(inputs));
  }
  check("half of each table",
        *bounds_problem(std::vector(kFeatures, rows / 2), next_batch(), BoundsCheckMode::warning));

  std::vector<std::int64_t> cumsum;
  for (int f = 0; f <= kFeatures; ++f) cumsum.push_back(f * rows);
  const CacheSpace space(cumsum);
  std::vector<std::vector<LinearId>> batches;
  for (int b = 0; b < 4; ++b) {
    const TypedBatch batch = next_batch();
    check(fmt::format("batch {}", b), *linearize_problem(space, batch));
    batches.push_back(linear_ids(space, batch));
    check(fmt::format("batch {}", b), *unique_problem(batches.back(), space.sentinel()));
  }
  for (const double load_factor : {0.01, 0.5}) {
    using enum CacheAlgorithm;
    for (const CacheAlgorithm algorithm : {lru, lfu, direct_mapped}) {
      CacheConfig config{.sentinel = space.sentinel(), .algorithm = algorithm};
      config.sets = cache_sets_for(space.sentinel(), load_factor, config.ways());
      check(fmt::format("{}, load factor {}", name_of(algorithm), load_factor),
            *prefetch_problem({config}, batches));
    }
  }
}

}  // namespace embsim::device
