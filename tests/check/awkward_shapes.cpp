#include "check/registry.h"

#include <hwy/targets.h>

#include "check/ops/caching.h"
#include "check/ops/lookup.h"
#include "tests/support/support.h"

namespace embsim::test {
namespace {

void check_awkward_shapes(Stream& stream, std::uint64_t seed) {
  for (int round = 0; round < kAwkwardRounds; ++round) {
    for (const CheckedOperator& checked : checked_operators()) {
      const auto problem = checked.awkward(seed, round);
      INFO(problem->op() << " on " << stream.backend().name() << ", seed " << seed << ", round "
                         << round);
      REQUIRE(problem->check(stream).failure.empty());
    }
  }
}

TEST_CASE("every backend agrees with plain on awkward shapes", "[shapes]") {
  const std::uint64_t seed = GENERATE(range(0, 4));
  check_awkward_shapes(*stream_on(EACH_BACKEND(), {.threads = 3, .seed = seed}), seed);
}

TEST_CASE("so does simd on each instruction set that this CPU has", "[shapes]") {
  const std::int64_t supported = hwy::SupportedTargets();
  const std::int64_t portable = HWY_EMU128 | HWY_SCALAR;
  const std::int64_t target = GENERATE(HWY_AVX3, HWY_AVX2, 0);
  hwy::SetSupportedTargetsForTest((supported & target) | portable);
  check_awkward_shapes(*stream_on("simd"), 3);
  hwy::SetSupportedTargetsForTest(0);
}

TEST_CASE("every backend agrees with plain over many more seeds", "[shapes][.long]") {
  const std::uint64_t seed = GENERATE(range(10, 30));
  check_awkward_shapes(*stream_on(EACH_BACKEND(), {.seed = seed}), seed);
}

TEST_CASE("batches large enough for threads give the same bits on any number", "[shapes]") {
  Random random(5);
  ForwardInputs inputs{.pooling = GENERATE(Pooling::mean, Pooling::none)};
  JaggedBatch batch{BatchShape::fixed(2, 3000)};
  for (int bag = 0; bag < 6000; ++bag) {
    for (auto i = random.below(14); i > 0; --i) batch.indices.push_back(random.below(5000));
    batch.offsets.push_back(std::ssize(batch.indices));
  }
  for (const char* name : {"a", "b"})
    inputs.tables->add_random(name, 5000, 20, DType::fp16, random);
  inputs.batch = TypedBatch(batch, DType::int32, DType::int64);
  const auto forward = forward_problem(inputs);

  const auto serial = stream_on("simd", {.threads = 1});
  const auto threaded = stream_on("simd", {.threads = 5});
  Outputs one = forward->run(*serial);
  Outputs five = forward->run(*threaded);
  CHECK(forward->judge(five).failure.empty());
  CHECK(std::equal(one["output"].bytes().begin(), one["output"].bytes().end(),
                   five["output"].bytes().begin()));
  CHECK(unique_problem(batch.indices, 5000)->check(*threaded).failure.empty());
  CHECK(prefetch_problem({CacheConfig{100, 5000}}, {batch.indices, batch.indices})
            ->check(*threaded)
            .failure.empty());
}

}  // namespace
}  // namespace embsim::test
