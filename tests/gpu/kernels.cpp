#include "gpu/backends.h"
#include "reference/check/awkward_shapes.h"
#include "reference/check/forward.h"
#include "tests/support/errors.h"

// Built into both instrumented programs, where a bad access or a race fails the kernel.

namespace embsim {
namespace {

TEST_CASE("every kernel runs clean on awkward shapes, under seeded schedules", "[kernels]") {
  const std::uint64_t seed = GENERATE(4, 5);
  const auto stream = emulated::backend().make_stream({.seed = seed});
  for (int round = 0; round < kAwkwardRounds; ++round) {
    for (const auto make : kAwkwardShapes) {
      const auto problem = make(seed, round);
      const Verdict verdict = problem->check(*stream);
      INFO(problem->op() << ", seed " << seed << ", round " << round << ": " << verdict.failure);
      REQUIRE(verdict.passed());
    }
  }
}

TEST_CASE("bad offsets and ids never lead a kernel outside its arrays", "[kernels]") {
  const auto stream = emulated::backend().make_stream({});
  Random random(0);
  CheckTables tables;
  tables.add_random("t", 3, 8, DType::fp32, random);
  const auto offsets =
      GENERATE(std::vector<std::int64_t>{0, 1'000'000, 3}, std::vector<std::int64_t>{-5, 2, 3},
               std::vector<std::int64_t>{0, 2, 1'000'000}, std::vector<std::int64_t>{0, 2, 3});
  const JaggedBatch batch{BatchShape::fixed(2, 1), {0, 3, -7}, offsets};
  StagedBatch staged(stream->backend());
  const std::vector features{0, 0};
  const ForwardArgs args{tables.on(*stream), features, staged.stage(*stream, batch.view()),
                         GENERATE(Pooling::sum, Pooling::none)};
  const OutputArray output(*stream, DType::fp32, forward_output_size(args));
  tbe_forward(*stream, args, output.view());
  CHECK_ERROR(stream->synchronize(), "]: is out");
}

}  // namespace
}  // namespace embsim
