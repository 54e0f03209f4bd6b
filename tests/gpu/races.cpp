#include "check/ops/backward.h"
#include "gpu/emulator/memory_access.h"
#include "tests/gpu/planted.h"
#include "tests/support/errors.h"

// The tools that see each memory access: the race detector and the sector counter.

namespace embsim::emulated {
namespace {

TEST_CASE("a missing barrier is a race", "[races]") {
  const std::uint64_t seed = GENERATE(range(0, 3));
  CHECK(run_planted(reverse_block, false, seed)[0] == 255);
  CHECK_ERROR(run_planted(reverse_block, true, seed), "race in shared memory");
}

TEST_CASE("lanes of one warp race unless __syncwarp orders them", "[races]") {
  CHECK(run_planted(rotate_warp, false)[0] == 1);
  CHECK_ERROR(run_planted(rotate_warp, true), "race in global memory");
}

TEST_CASE("a non-atomic insert is a race, though no schedule loses a key", "[races]") {
  const std::uint64_t seed = GENERATE(range(0, 3));
  const std::vector<int> slots = run_planted(insert_keys, false, seed, /*zeros=*/true);
  CHECK(slots[0] + slots[1] + slots[2] == 6);
  CHECK_ERROR(run_planted(insert_keys, true, seed, /*zeros=*/true), "of another block");
}

EMBSIM_KERNEL copy_one(const int* from, int* to) {
  if (thread_in_grid() == 0) *to = *from;
}

TEST_CASE("a kernel that reads host memory fails, as it would on a GPU", "[races]") {
  GpuStream stream(backend(), {});
  const std::vector on_host{7, 8};
  Buffer<int> on_device(backend());
  on_device.assign(stream, on_host);
  stream.launch("copy", copy_one, 1, on_device.data() + 1, on_device.data());
  CHECK(on_device.to_host(stream) == std::vector{8, 8});
  stream.launch("copy", copy_one, 1, on_host.data(), on_device.data());
  CHECK_ERROR(stream.synchronize(), "reads host memory");
}

EMBSIM_KERNEL read_rows(int* values, bool thread_a_row) {
  const unsigned t = threadIdx.x;
  if (blockIdx.x == 0 && t < kWarpLanes && values[thread_a_row ? t * 16 : t] < 0) values[t] = 0;
}

TEST_CASE("sectors measure coalescing", "[races]") {
  CHECK(measure_sectors([] { run_planted(read_rows, false); }).efficiency() == 1);
  CHECK(measure_sectors([] { run_planted(read_rows, true); }).efficiency() == 0.125);
}

TEST_CASE("forward uses nearly all of the sectors that it loads", "[races]") {
  const auto [dim, dtype] = GENERATE(std::pair(32, DType::fp32), std::pair(128, DType::fp32),
                                     std::pair(128, DType::fp16), std::pair(512, DType::bf16));
  Random random(0);
  ForwardInputs inputs{.pooling = GENERATE(Pooling::sum, Pooling::none)};
  inputs.tables->add_random("t", 2000, dim, dtype, random);
  JaggedBatch batch{BatchShape::fixed(1, 32)};
  for (int i = 1; i <= 32 * 20; ++i) {
    batch.indices.push_back(random.below(2000));
    if (i % 20 == 0) batch.offsets.push_back(i);
  }
  inputs.batch = TypedBatch(batch, DType::int64, DType::int64);
  const auto problem = forward_problem(inputs);

  GpuStream stream(backend(), {});
  const SectorCount count = measure_sectors([&] { problem->run(stream); });
  CHECK(count.bytes >= std::int64_t{32} * 20 * dim * size_of(dtype) * 95 / 100);
  CHECK(count.efficiency() > 0.9);
}

void require_shared_work(std::int64_t repeats) {
  Random random(0);
  ForwardInputs lookup;
  lookup.tables->add_random("t", 2, 8, DType::fp32, random);
  JaggedBatch batch{BatchShape::fixed(1, repeats / 100), std::vector<Row>(repeats, 1)};
  for (std::int64_t end = 100; end <= repeats; end += 100) batch.offsets.push_back(end);
  lookup.batch = TypedBatch(batch, DType::int64, DType::int64);
  const BackwardProblem problem(random_step(lookup, {}, random));

  GpuStream stream(backend(), {});
  Verdict verdict;
  const SectorCount count = measure_sectors([&] { verdict = problem.check(stream); });
  CHECK(verdict.failure.empty());
  // A warp that summed them alone would fetch a sector of gradient for each.
  CHECK(count.sectors > repeats);
  CHECK(count.busiest_warp < repeats / 30);
}

TEST_CASE("backward shares one repeated id among warps", "[races]") { require_shared_work(30'000); }

TEST_CASE("also if it comes a million times", "[.long]") { require_shared_work(1'000'000); }

}  // namespace
}  // namespace embsim::emulated
