#include <set>

#include "core/base/text.h"
#include "tests/gpu/planted.h"
#include "tests/support/errors.h"

namespace embsim::emulated {
namespace {

TEST_CASE("a missing barrier gives wrong results under every seed", "[emulator]") {
  const std::uint64_t seed = GENERATE(range(0, 5));
  const std::vector<int> right = run_planted(reverse_block, false, seed);
  CHECK(right[0] == 255);
  CHECK(right[767] == 512);
  CHECK(run_planted(reverse_block, true, seed) != right);
}

EMBSIM_KERNEL take_tickets(int* values, bool /*bug*/) {
  const int ticket = atomicAdd(&values[0], 1);
  if (thread_in_grid() > 0) values[thread_in_grid()] = ticket;
}

TEST_CASE("the seed alone decides the order of blocks, warps and lanes", "[emulator]") {
  CHECK(run_planted(take_tickets, false, 1) == run_planted(take_tickets, false, 1));
  std::set<int> block_turns;
  std::set<bool> lane_orders;
  std::set<bool> warp_orders;
  for (int seed = 0; seed < 12; ++seed) {
    const std::vector<int> tickets = run_planted(take_tickets, false, seed);
    block_turns.insert(tickets[1] / kBlockThreads);
    lane_orders.insert(tickets[1] < tickets[2]);
    warp_orders.insert(tickets[1] < tickets[33]);
  }
  CHECK(block_turns.size() == 3);
  CHECK(lane_orders.size() == 2);
  CHECK(warp_orders.size() == 2);
}

EMBSIM_KERNEL shuffle_in_branches(int* values, bool /*bug*/) {
  if (lane_in_warp() < 16) {
    values[thread_in_grid()] = __shfl_sync(kWholeWarp, 1, 0);
  } else {
    values[thread_in_grid()] = __shfl_sync(kWholeWarp, 2, 0);
  }
}

EMBSIM_KERNEL read_outside_mask(int* values, bool /*bug*/) {
  if (lane_in_warp() < 16) values[thread_in_grid()] = __shfl_sync(0xffff, 1, 20);
}

EMBSIM_KERNEL barrier_in_branch(int* /*values*/, bool /*bug*/) {
  if (threadIdx.x < 100) __syncthreads();
}

TEST_CASE("a divergent shuffle or barrier is reported with lanes, mask and line", "[emulator]") {
  CHECK(run_planted(sum_warp, false)[0] == 31 * 32 / 2);
  CHECK_ERROR(run_planted(sum_warp, true),
              "warp 0 lanes 0xff000000 have exited; "
              "warp 0 lanes 0x00ffffff wait in a shuffle with mask 0xffffffff at planted.h:");
  CHECK_ERROR(run_planted(shuffle_in_branches, true), "lanes 0xffff0000 wait in a shuffle");
  CHECK_ERROR(run_planted(read_outside_mask, true), "reads lane 20, outside mask 0x0000ffff");
  CHECK_ERROR(run_planted(barrier_in_branch, true),
              "warp 3 lanes 0x0000000f wait at the barrier at emulator.cpp:");
}

TEST_CASE("a launch that a GPU would refuse is refused", "[emulator]") {
  GpuStream stream(backend(), {});
  stream.launch("empty", barrier_in_branch, 0, nullptr, false);
  CHECK_ERROR(stream.synchronize(), "kernel empty: no GPU launches (0, 1, 1) blocks");
}

TEST_CASE("streams are ordered only by events", "[emulator]") {
  const bool waits = GENERATE(true, false);
  GpuStream producer(backend(), {});
  GpuStream consumer(backend(), {});
  const Buffer<std::uint8_t> value(backend(), 1);
  producer.fill(value.view(), 1);
  producer.synchronize();

  cudaEvent_t filled = nullptr;
  cudaEventCreate(&filled);
  producer.fill(value.view(), 2);
  cudaEventRecord(filled, producer.handle());
  producer.fill(value.view(), 3);
  if (waits) cudaStreamWaitEvent(consumer.handle(), filled);
  CHECK(value.to_host(consumer).front() == (waits ? 2 : 1));
  cudaEventDestroy(filled);
}

}  // namespace
}  // namespace embsim::emulated
