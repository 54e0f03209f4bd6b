#include "tests/gpu/intrinsics.h"

#include <array>

#include "gpu/backends.h"
#include "gpu/kernels/packs.h"
#include "gpu/kernels/stream.h"

namespace embsim::EMBSIM_GPU {
namespace {

constexpr int kBlocks = 2;
constexpr int kThreads = kBlocks * kBlockThreads;

struct Expectation {
  const char* name;
  std::int64_t (*of_thread)(int t);  ///< `t` counts within the block.
};

// In the order in which the kernel records them.
constexpr std::array<Expectation, 15> kExpectations{{
    {"shfl", [](int t) -> std::int64_t { return t / 32 * 32 + 5; }},
    {"shfl in groups of 8", [](int t) -> std::int64_t { return t / 8 * 8 + 11 % 8; }},
    {"shfl of 64 bits", [](int t) { return std::int64_t{t ^ 7} << 33; }},
    {"shfl_up", [](int t) -> std::int64_t { return t % 16 < 3 ? t : t - 3; }},
    {"shfl_down", [](int t) -> std::int64_t { return t % 16 >= 13 ? t : t + 3; }},
    {"ballot", [](int) -> std::int64_t { return 0x49249249; }},
    {"ballot in two branches",
     [](int t) -> std::int64_t { return t % 2 == 0 ? 0x55 : 0xaaaaaa00; }},
    {"any and all", [](int t) -> std::int64_t { return t < 32   ? 3
                                                       : t < 64 ? 2
                                                                : 0; }},
    {"match_any", [](int t) { return std::int64_t{0x11111111} << t % 4; }},
    {"ffs and popc", [](int t) -> std::int64_t { return (32 - t % 32) * 100 + t % 32 + 1; }},
    {"shared memory", [](int t) -> std::int64_t { return kBlockThreads - 1 - t; }},
    {"syncthreads_count", [](int) -> std::int64_t { return 52; }},
    {"fp16",
     [](int t) -> std::int64_t {
       return 2048 + t + (t % 4 == 1 ? -1 : t % 4 == 3 ? 1 : 0);
     }},
    {"bf16",
     [](int t) -> std::int64_t {
       return 256 + t + (t % 4 == 1 ? -1 : t % 4 == 3 ? 1 : 0);
     }},
    {"vector load", [](int) -> std::int64_t { return 4321; }},
}};

constexpr int kResults = kExpectations.size();

struct Atomics {
  unsigned long long sum = 0;
  int least = kThreads;
  int greatest = -1;
  int owner = -1;
  int winners = 0;
  int token = 1;
  int tokens_taken = 0;
  float halves = 0;

  bool operator==(const Atomics&) const = default;
};

EMBSIM_KERNEL use_intrinsics(const float* four, std::int64_t* results) {
  const auto t = static_cast<int>(threadIdx.x);
  std::int64_t* next = results + thread_in_grid() * kResults;
  *next++ = __shfl_sync(kWholeWarp, t, 5);
  *next++ = __shfl_sync(kWholeWarp, t, 11, 8);
  *next++ = __shfl_xor_sync(kWholeWarp, std::int64_t{t} << 33, 7);
  *next++ = __shfl_up_sync(kWholeWarp, t, 3, 16);
  *next++ = __shfl_down_sync(kWholeWarp, t, 3, 16);
  *next++ = __ballot_sync(kWholeWarp, lane_in_warp() % 3 == 0);
  if (t % 2 == 0) {
    *next++ = __ballot_sync(0x55555555, lane_in_warp() < 8);
  } else {
    *next++ = __ballot_sync(0xaaaaaaaa, lane_in_warp() >= 8);
  }
  const int any = __any_sync(kWholeWarp, t < 40) ? 2 : 0;
  *next++ = any + (__all_sync(kWholeWarp, t < 40) ? 1 : 0);
  *next++ = __match_any_sync(kWholeWarp, t % 4);
  *next++ = __popc(kWholeWarp << lane_in_warp()) * 100 + __ffs(kWholeWarp << lane_in_warp());

  __shared__ int mirror[kBlockThreads];
  mirror[t] = t;
  __syncthreads();
  *next++ = mirror[kBlockThreads - 1 - t];
  *next++ = __syncthreads_count(t % 5 == 0);

  // Here both types hold only even numbers, so odd ones are ties.
  *next++ = static_cast<int>(widen(narrow<Half>(static_cast<float>(2048 + t))));
  *next++ = static_cast<int>(widen(narrow<BFloat16>(static_cast<float>(256 + t))));
  const float4 vector = __ldg(reinterpret_cast<const float4*>(four));
  *next = static_cast<int>(vector.x + 10 * vector.y + 100 * vector.z + 1000 * vector.w);
}

EMBSIM_KERNEL use_atomics(Atomics* atomics) {
  const auto t = static_cast<int>(thread_in_grid());
  atomicAdd(&atomics->sum, static_cast<unsigned long long>(t) << 32);
  atomicMin(&atomics->least, t + 3);
  atomicMax(&atomics->greatest, t);
  if (atomicCAS(&atomics->owner, -1, 7) == -1) atomicAdd(&atomics->winners, 1);
  atomicAdd(&atomics->tokens_taken, atomicExch(&atomics->token, 0));
  atomicAdd(&atomics->halves, 0.5F);
}

}  // namespace

std::vector<std::string> wrong_intrinsics() {
  GpuStream stream(backend(), {});
  Buffer<float> four(backend());
  Buffer<std::int64_t> results(backend(), kThreads * kExpectations.size());
  Buffer<Atomics> atomics(backend());
  four.assign(stream, std::vector<float>{1, 2, 3, 4});
  atomics.assign(stream, std::vector<Atomics>(1));
  stream.launch("use_intrinsics", use_intrinsics, kBlocks, four.data(), results.data());
  stream.launch("use_atomics", use_atomics, kBlocks, atomics.data());

  std::vector<std::string> wrong;
  const std::vector<std::int64_t> got = results.to_host(stream);
  for (std::size_t e = 0; e < kExpectations.size(); ++e) {
    for (int t = 0; t < kThreads; ++t) {
      if (got[t * kExpectations.size() + e] == kExpectations[e].of_thread(t % kBlockThreads))
        continue;
      wrong.emplace_back(kExpectations[e].name);
      break;
    }
  }
  const Atomics expected{std::uint64_t{kThreads * (kThreads - 1) / 2} << 32,
                         3,
                         kThreads - 1,
                         7,
                         1,
                         0,
                         1,
                         kThreads * 0.5F};
  if (atomics.to_host(stream).front() != expected) wrong.emplace_back("atomics");
  return wrong;
}

}  // namespace embsim::EMBSIM_GPU
