#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_pipeline_primitives.h>

#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cuda/pipeline>

#include "tests/ptx/kernels.h"

// Kernels like those of planted.cu, which use CUDA's libraries as users' kernels do.

namespace embsim::ptx {
namespace {

namespace cg = cooperative_groups;

__device__ int me() { return blockIdx.x * kThreads + threadIdx.x; }

__global__ void half_pairs(int* values, bool bug) {
  auto* sum = reinterpret_cast<__half2*>(values + kZeros);
  const __half2 one = __float2half2_rn(values[1]);
  const __half2 term = __hfma2(one, __floats2half2_rn(0, 1), one);
  if (bug) {
    *sum += term;  // half_pairs
  } else {
    atomicAdd(sum, term);
  }
}

__global__ void bfloat_pairs(int* values, bool bug) {
  auto* sum = reinterpret_cast<__nv_bfloat162*>(values + (bug ? kUnwritten : kZeros));
  atomicAdd(sum, __floats2bfloat162_rn(values[1], -values[2]));  // bfloat_pairs
}

/// A tile's first thread hands the tile's sum to the others.
template <int kSize>
__device__ int share_sum(int value, bool meets) {
  __shared__ int sums[kThreads / kSize];
  sums[threadIdx.x / kSize] = -1;
  __syncthreads();
  const auto tile = cg::tiled_partition<kSize>(cg::this_thread_block());
  const int sum = cg::reduce(tile, value, cg::plus<int>());
  if (tile.thread_rank() == 0) sums[tile.meta_group_rank()] = sum;
  if (meets) tile.sync();
  return sums[tile.meta_group_rank()];
}

__global__ void narrow_tiles(int* values, bool bug) {
  values[me()] = share_sum<8>(values[me()], !bug);  // narrow_tiles
}

__global__ void wide_tiles(int* values, bool bug) {
  values[me()] = share_sum<64>(values[me()], !bug);  // wide_tiles
}

/// Every fourth thread appends its number to a list, with one atomic for each warp.
__global__ void coalesced_append(int* values, bool bug) {
  if (values[me()] % 4 != 0) return;
  const cg::coalesced_group group = cg::coalesced_threads();
  int first = 0;
  if (group.thread_rank() == 0) first = atomicAdd(values + kZeros, group.size());
  first = group.shfl(first, 0);
  values[kUnwritten + first + (bug ? 0 : group.thread_rank())] = me();  // coalesced_append
}

__global__ void reused_storage(int* values, bool bug) {
  using Scan = cub::BlockScan<int, kThreads>;
  using Reduce = cub::BlockReduce<int, kThreads>;
  __shared__ Scan::TempStorage scanned;
  __shared__ Reduce::TempStorage reduced;
  int before = 0;
  Scan(scanned).ExclusiveSum(values[me()], before);
  const int first = Reduce(reduced).Sum(before);
  if (!bug) __syncthreads();
  const int second = Reduce(reduced).Sum(values[me()]);  // reused_storage
  if (threadIdx.x == 0) values[me()] = first + second;
}

/// Waits for the older of two copies, and with `bug` reads the newer.
__global__ void early_read(int* values, bool bug) {
  __shared__ int stages[2][kThreads];
  for (int stage = 0; stage < 2; ++stage) {
    __pipeline_memcpy_async(&stages[stage][threadIdx.x], values + stage + 5, sizeof(int));
    __pipeline_commit();
  }
  __pipeline_wait_prior(1);
  if (me() == 0) values[kZeros] = stages[bug][threadIdx.x];  // early_read
}

__global__ void late_wait(int* values, bool bug) {
  __shared__ int staged[kThreads];
  __pipeline_memcpy_async(staged + threadIdx.x, values + me(), sizeof(int));
  __pipeline_commit();
  if (bug) __syncthreads();
  __pipeline_wait_prior(0);
  if (!bug) __syncthreads();
  values[me()] = staged[kThreads - 1 - threadIdx.x];  // late_wait
}

__global__ void group_copy(int* values, bool bug) {
  __shared__ int staged[2 * kThreads];
  const cg::thread_block block = cg::this_thread_block();
  cg::memcpy_async(block, staged, values, sizeof(staged));
  bug ? block.sync() : cg::wait(block);
  if (me() == 0) values[kZeros] = staged[100];  // group_copy
}

/// Sums three rows through one stage, which `bug` gives back before it has been read.
__global__ void early_release(int* values, bool bug) {
  __shared__ int stage[kThreads];
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 1> state;
  const cg::thread_block block = cg::this_thread_block();
  auto pipeline = cuda::make_pipeline(block, &state);
  int sum = 0;
#pragma unroll 1
  for (int row = 0; row < 3; ++row) {
    pipeline.producer_acquire();
    cuda::memcpy_async(block, stage, values + row * kThreads, sizeof(stage), pipeline);
    pipeline.producer_commit();
    pipeline.consumer_wait();
    if (bug) pipeline.consumer_release();
    sum += stage[kThreads - 1 - threadIdx.x];  // early_release
    if (!bug) pipeline.consumer_release();
  }
  if (blockIdx.x == 0) values[kZeros + threadIdx.x] = sum;
}

}  // namespace

const std::map<std::string, const void*> kWithLibraries{
    {"half_pairs", address(half_pairs)},
    {"bfloat_pairs", address(bfloat_pairs)},
    {"narrow_tiles", address(narrow_tiles)},
    {"wide_tiles", address(wide_tiles)},
    {"coalesced_append", address(coalesced_append)},
    {"reused_storage", address(reused_storage)},
    {"early_read", address(early_read)},
    {"late_wait", address(late_wait)},
    {"group_copy", address(group_copy)},
    {"early_release", address(early_release)},
};

}  // namespace embsim::ptx
