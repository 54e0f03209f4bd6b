#undef NDEBUG
#include <cassert>
#include <cstdio>

#include "tests/ptx/kernels.h"

// Small kernels, each with a switch that plants one classic bug. They run as 3 blocks of 64 threads
// on the numbers 0 to 191, followed by 64 zeros and 64 numbers that nothing wrote. A comment marks
// the line that the report must name.

namespace embsim::ptx {
namespace {

constexpr unsigned kAll = ~0U;

__device__ int me() { return blockIdx.x * kThreads + threadIdx.x; }

__global__ void past_end(int* values, bool bug) {
  if (me() == 0) values[bug ? kEnd : kEnd - 1] = 1;  // past_end
}

__global__ void before_start(int* values, bool bug) {
  if (me() == 0) values[1] = values[-int{bug}];  // before_start
}

__global__ void past_shared(int* values, bool bug) {
  __shared__ int staged[kThreads], neighbour[kThreads];
  staged[threadIdx.x] = neighbour[threadIdx.x] = me();
  __syncthreads();
  values[me()] = staged[threadIdx.x + bug] + neighbour[0];  // past_shared
}

__global__ void past_dynamic(int* values, bool bug) {
  extern __shared__ int sized_at_launch[];
  sized_at_launch[threadIdx.x] = me();
  __syncthreads();
  values[me()] = sized_at_launch[kThreads - 1 - threadIdx.x + bug];  // past_dynamic
}

__global__ void past_local(int* values, bool bug) {
  int own[16];
  for (int k = 0; k < 16; ++k) own[k] = values[kZeros + k] + k;
  values[me()] = own[values[me()] % 16 + bug];  // past_local
}

__global__ void misaligned(int* values, bool bug) {
  if (me() == 0) values[0] = __ldg(reinterpret_cast<int4*>(values + 4 + bug)).w;  // misaligned
}

__global__ void unwritten_global(int* values, bool bug) {
  if (me() == 0) values[0] = values[bug ? kUnwritten : kZeros] + 1;  // unwritten_global
}

/// Loading garbage is harmless, and so is choosing something else in its place.
__global__ void unwritten_shared(int* values, bool bug) {
  __shared__ int staged[kThreads];
  if (threadIdx.x < 60) staged[threadIdx.x] = me();
  __syncthreads();
  const int loaded = static_cast<volatile int*>(staged)[threadIdx.x];  // unwritten_shared
  values[me()] = threadIdx.x < 60 || bug ? 3 * loaded : 0;
}

__global__ void no_barrier(int* values, bool bug) {
  __shared__ int staged[kThreads];
  staged[threadIdx.x] = -1;
  __syncthreads();
  staged[threadIdx.x] = values[me()];  // no_barrier
  if (!bug) __syncthreads();
  values[me()] = staged[kThreads - 1 - threadIdx.x];
}

__global__ void no_syncwarp(int* values, bool bug) {
  const int neighbour = values[me() ^ 1];
  if (__ballot_sync(kAll, neighbour >= 0) == 0) return;  // A vote orders no accesses.
  if (!bug) __syncwarp();
  values[me()] = neighbour;  // no_syncwarp
}

/// Each half of a warp meets alone, so its lanes may not touch what the other half wrote.
__global__ void half_syncwarp(int* values, bool bug) {
  __shared__ int staged[kThreads];
  staged[threadIdx.x] = me();
  __syncwarp(threadIdx.x % 32 < 16 ? 0xffff : 0xffff0000);
  values[me()] = staged[threadIdx.x ^ (bug ? 16 : 8)];  // half_syncwarp
}

/// The first thread of each block inserts a key into a table with linear probing.
__global__ void plain_insert(int* values, bool bug) {
  if (threadIdx.x != 0) return;
  for (int* slot = values + kZeros;; ++slot) {
    if (!bug) {
      if (atomicCAS(slot, 0, blockIdx.x + 1) == 0) return;
    } else if (*slot == 0) {
      *slot = blockIdx.x + 1;  // plain_insert
      return;
    }
  }
}

/// A plain load may give a compare-and-swap its first guess, but may not replace its check.
__global__ void stale_guess(int* values, bool bug) {
  int* sum = values + kZeros;
  for (int guess = *sum, seen; (seen = atomicCAS(sum, guess, guess + 2)) != guess;) guess = seen;
  if (bug) values[me()] = *sum;  // stale_guess
}

/// The last block to finish adds up what all have written.
__global__ void no_fence(int* values, bool bug) {
  if (threadIdx.x != 0) return;
  values[me()] = blockIdx.x + 1;  // no_fence
  if (!bug) __threadfence();
  if (atomicAdd(values + kZeros, 1) == 2) values[1] = values[0] + values[64] + values[128];
}

/// Eight lanes write, and one of them signals for all.
__global__ void group_signal(int* values, bool bug) {
  if (threadIdx.x >= 8) {
    while (atomicAdd(values + kZeros, 0) < 3) continue;  // The other lanes stay alive.
    return;
  }
  values[me()] = 1;  // group_signal
  if (!bug) __syncwarp(0xff);
  if (threadIdx.x == 0) {
    __threadfence();
    if (atomicAdd(values + kZeros, 1) == 2) values[9] = values[7] + values[71] + values[135];
  }
}

__global__ void late_reset(int* values, bool bug) {
  __shared__ int count;
  if (threadIdx.x == 0) count = 7;
  __syncthreads();
  if (threadIdx.x == 0) count = 0;  // late_reset
  if (!bug) __syncthreads();
  atomicAdd(&count, 1);
  __syncthreads();
  values[me()] = count;
}

__global__ void absent_lane(int* values, bool bug) {
  if (bug && threadIdx.x % 32 >= 24) return;
  int sum = values[me()];
  for (int d = 16; d > 0; d /= 2) sum += __shfl_xor_sync(kAll, sum, d);  // absent_lane
  values[me()] = sum;
}

__global__ void wrong_mask(int* values, bool bug) {
  if (threadIdx.x % 2 == 0) values[me()] = __ballot_sync(bug ? kAll : 0x55555555, 1);  // wrong_mask
  __syncthreads();
}

__global__ void two_barriers(int* values, bool bug) {
  if (bug && threadIdx.x >= 32) {
    values[me()] = __syncthreads_count(1);  // two_barriers
  } else {
    __syncthreads();
  }
}

/// The first warp produces, and tells the second at a barrier where it does not wait itself.
__global__ void early_arrival(int* values, bool bug) {
  __shared__ int staged[32];
  if (threadIdx.x < 32) {
    staged[threadIdx.x] = -1;
    if (bug) asm volatile("bar.arrive 1, 64;" ::: "memory");
    staged[threadIdx.x] = values[me()];
    if (!bug) asm volatile("bar.arrive 1, 64;" ::: "memory");
  } else {
    asm volatile("bar.sync 1, 64;" ::: "memory");
    values[me()] = staged[63 - threadIdx.x];  // early_arrival
  }
}

/// Each warp has a barrier to itself, which orders nothing of the other's.
__global__ void own_barrier(int* values, bool bug) {
  __shared__ int staged[kThreads];
  staged[threadIdx.x] = -1;
  __syncthreads();
  staged[threadIdx.x] = me();
  asm volatile("bar.sync %0, 32;" ::"r"(1 + threadIdx.x / 32) : "memory");
  values[me()] = staged[threadIdx.x ^ (bug ? 32 : 16)];  // own_barrier
}

__global__ void wrong_count(int* values, bool bug) {
  asm volatile("bar.sync 3, %0;" ::"r"(bug ? 96 : 64) : "memory");  // wrong_count
  ++values[me()];
}

/// Every thread takes one lock, which hangs a scheduler that runs a warp's lanes in step.
__global__ void lock_kept(int* values, bool bug) {
  while (atomicCAS(values + kZeros, 0, 1) != 0) continue;  // lock_kept
  ++values[0];
  __threadfence();
  if (!bug) atomicExch(values + kZeros, 0);
}

__global__ void traps(int* /*values*/, bool bug) {
  if (bug && me() == 70) __trap();  // traps
}

__global__ void asserts(int* values, bool bug) {
  assert(values[me()] + bug < kZeros);  // asserts
}

__global__ void prints(int* values, bool /*bug*/) {
  if (me() != 70) return;
  printf("%d|%5.2f|%s|%lld|%c|%#x|%*d|100%%\n", values[me()], 2.5F, "text", -(1LL << 40), 'q', 255,
         3, 7);
}

__constant__ int coefficients[2]{1, 0};

__global__ void scaled(int* values, bool /*bug*/) {
  values[me()] = values[me()] * coefficients[0] + coefficients[1];
}

/// With `bug`, each lane reads a sector of its own.
__global__ void strided(int* values, bool bug) {
  if (me() < 24 && values[bug ? me() * 8 : me()] < 0) values[me()] = 0;
}

/// Makes four loads, each of which depends on the one before if `bug` is set.
__global__ void chained(int* values, bool bug) {
  if (me() != 0) return;
  if (bug) {
    values[kZeros] = values[values[values[values[1]]]];
  } else {
    values[kZeros] = values[1] + values[20] + values[40] + values[60];
  }
}

/// Follows a chain of 100 loads, and looks at a flag in each round.
__global__ void watchful(int* values, bool /*bug*/) {
  if (me() != 0) return;
  const volatile int* stop = values + kZeros + 1;
  int at = 0;
#pragma unroll 1
  while (at < 100 && *stop == 0) at = values[at] + 1;
  values[0] = at;
}

/// Writes the order in which the warps arrive.
__global__ void arrivals(int* values, bool /*bug*/) {
  if (me() % 32 == 0) values[atomicAdd(values + kZeros, 1)] = me() / 32;
}

__global__ void increment(int* values, bool /*bug*/) {
  ++values[me()];  // increment
}

}  // namespace

const void* const kCoefficients = coefficients;

const std::map<std::string, const void*> kPlanted{
    {"past_end", address(past_end)},
    {"before_start", address(before_start)},
    {"past_shared", address(past_shared)},
    {"past_local", address(past_local)},
    {"misaligned", address(misaligned)},
    {"unwritten_global", address(unwritten_global)},
    {"unwritten_shared", address(unwritten_shared)},
    {"no_barrier", address(no_barrier)},
    {"no_syncwarp", address(no_syncwarp)},
    {"half_syncwarp", address(half_syncwarp)},
    {"plain_insert", address(plain_insert)},
    {"no_fence", address(no_fence)},
    {"absent_lane", address(absent_lane)},
    {"wrong_mask", address(wrong_mask)},
    {"two_barriers", address(two_barriers)},
    {"lock_kept", address(lock_kept)},
    {"group_signal", address(group_signal)},
    {"late_reset", address(late_reset)},
    {"watchful", address(watchful)},
    {"traps", address(traps)},
    {"strided", address(strided)},
    {"chained", address(chained)},
    {"arrivals", address(arrivals)},
    {"increment", address(increment)},
    {"past_dynamic", address(past_dynamic)},
    {"stale_guess", address(stale_guess)},
    {"early_arrival", address(early_arrival)},
    {"own_barrier", address(own_barrier)},
    {"wrong_count", address(wrong_count)},
    {"asserts", address(asserts)},
    {"prints", address(prints)},
    {"scaled", address(scaled)},
};

}  // namespace embsim::ptx
