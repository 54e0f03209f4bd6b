#include "check/ops/lookup.h"
#include "check/registry.h"
#include "embsim/backward.h"
#include "embsim/cache.h"
#include "embsim/linearize.h"
#include "tests/runtime/training.h"
#include "tests/support/support.h"

// These tests count most on the interpreter, where a bad access or a race fails the kernel.

namespace embsim {
namespace {

/// A stream of `cuda` where that runs, and else of the emulator.
std::unique_ptr<Stream> gpu_stream(std::uint64_t seed = 0) {
  const std::vector names = test::backend_names();
  return test::stream_on(std::ranges::count(names, "cuda") != 0 ? "cuda" : names.back(),
                         {.seed = seed});
}

void check_awkward_shapes(std::uint64_t seed) {
  for (int round = 0; round < kAwkwardRounds; ++round) {
    for (const CheckedOperator& checked : checked_operators()) {
      // A new stream has no scratch memory to spare, so an overrun of that is seen too.
      const auto stream = gpu_stream(seed + round);
      const auto problem = checked.awkward(seed, round);
      const Verdict verdict = problem->check(*stream);
      INFO(problem->op() << ", seed " << seed << ", round " << round << ": " << verdict.failure);
      REQUIRE(verdict.passed());
    }
  }
}

TEST_CASE("every kernel runs clean on awkward shapes, under seeded schedules", "[kernels]") {
  check_awkward_shapes(4);
}

TEST_CASE("also under more seeds", "[.long]") { check_awkward_shapes(GENERATE(range(5, 8))); }

TEST_CASE("so does training through a cache, a batch ahead and in passes", "[kernels]") {
  const std::uint64_t seed = GENERATE(range(0, 8));
  test::Course course = test::any_course(seed);
  course.ahead = 1;
  course.options.cache.prefetch_pipeline = true;
  course.options.cache.multipass = {3, 1};
  if (seed % 2 == 1) course.options.cache.precision = DType::fp32;
  CHECK(test::train(*gpu_stream(seed), course).finite);
}

TEST_CASE("bad offsets and ids never lead a kernel outside its arrays", "[kernels]") {
  using Ints = std::vector<std::int64_t>;
  const auto [indices, offsets, complaint] = GENERATE(table<Ints, Ints, std::string>({
      {{0, 1, 2}, {0, 1'000'000, 3}, "offsets["},
      {{0, 1, 2}, {-5, 2, 3}, "offsets[0]"},
      {{0, 1, 2}, {0, 2, 1'000'000}, "offsets[2]"},
      {{0, 3, 1'000'000}, {0, 2, 3}, "indices[1]"},
  }));
  const auto stream = gpu_stream();
  const JaggedBatch batch{BatchShape::fixed(2, 1), indices, offsets};
  StagedBatch staged(stream->backend());
  const JaggedView view = staged.stage(*stream, batch.view());

  Random random(0);
  CheckTables tables;
  tables.add_random("t", 3, 8, DType::fp32, random);
  const std::vector features{0, 0};
  for (const Pooling pooling : {Pooling::sum, Pooling::none}) {
    const ForwardArgs args{tables.on(*stream), features, view, pooling};
    const Buffer<float> output(stream->backend(), forward_output_size(args));
    tbe_forward(*stream, args, output.view());
    CHECK_ERROR(stream->synchronize(), complaint);
  }

  CallArrays arrays(*stream);
  const AnyView grad = arrays.output("grad", DType::fp32, std::int64_t{2} * 8);
  const std::vector<TrainedTable> trained{{arrays.output<float>("table", std::int64_t{3} * 8), 8}};
  tbe_backward(*stream, {trained, features, view, Pooling::mean, grad});
  CHECK_ERROR(stream->synchronize(), complaint);

  for (const BoundsCheckMode mode : {BoundsCheckMode::fatal, BoundsCheckMode::none}) {
    TableBatchedEmbedding module(
        *stream,
        {.tables = {{"t", 3, 8}}, .feature_table_map = features, .bounds_check_mode = mode});
    module.forward(*stream, batch.view(), grad);
    module.backward(*stream, grad);
    CHECK_ERROR(stream->synchronize(), complaint);
  }

  const LinearIdBuffer ids(stream->backend(), 3);
  linearize_cache_indices(*stream, CacheSpace({0, 0, 3}), view, ids.view());
  // With a base offset, a batch may go on past the indices that are given.
  if (complaint != "offsets[2]") CHECK_ERROR(stream->synchronize(), complaint);
}

TEST_CASE("nor do ids outside the cache's space", "[kernels]") {
  const auto stream = gpu_stream();
  LinearIdBuffer ids(stream->backend());
  ids.assign(*stream, std::vector<LinearId>{1, GENERATE(-1, 101, 1'000'000'000), 2});
  const Buffer<CacheLine> lines(stream->backend(), 3);
  const auto directory =
      make_cache_directory(*stream, {2, 100, static_cast<CacheAlgorithm>(GENERATE(0, 1, 2))});
  directory->prefetch(*stream, ids.view(), lines.view());
  CHECK_ERROR(stream->synchronize(), "ids[1]");
}

}  // namespace
}  // namespace embsim
