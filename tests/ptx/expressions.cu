#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <array>
#include <bit>
#include <cmath>
#include <stdexcept>

#include "tests/ptx/kernels.h"

// One function, compiled for the host and for the device. The host's processor is then the oracle
// of whatever instructions nvcc chooses.

namespace embsim::ptx {
namespace {

using Word = std::uint64_t;

struct Pair {
  short low;
  double high;
};

__constant__ int kPrimes[4]{2, 3, 5, 7};

__host__ __device__ __noinline__ Pair called(Pair pair, int times, int* total) {
  for (int k = 0; k < times; ++k) {
    if (pair.low % 5 == 0) return pair;
    *total += pair.low--;
  }
  return {pair.low, pair.high / 3};
}

/// A NaN's bits differ between processors.
template <class T>
__host__ __device__ Word bits(T value) {
  if (value != value) return 1;
  return std::bit_cast<std::conditional_t<sizeof(T) == 4, unsigned, Word>>(value);
}

__host__ __device__ void expressions(Word a, Word b, Word* out) {
  const auto x = static_cast<std::int64_t>(a), y = static_cast<std::int64_t>(b);
  const auto i = static_cast<int>(a), j = static_cast<int>(b);
  const auto u = static_cast<unsigned>(a), v = static_cast<unsigned>(b);
  const auto f = std::bit_cast<float>(u), g = std::bit_cast<float>(v);
  const auto d = std::bit_cast<double>(a), e = std::bit_cast<double>(b);
  const __uint128_t product = __uint128_t{a} * b + (__uint128_t{b} << 64 | a);
  const __half half = __float2half_rn(f);
  int total = 0;
  const Pair pair = called({static_cast<short>(a), d}, v % 7, &total);
#ifdef __CUDA_ARCH__
  const int prime = kPrimes[u % 4];
  const Word counts = __popcll(a) + 100 * __clzll(a) + 10'000 * __ffs(i);
#else
  const int prime = std::array{2, 3, 5, 7}[u % 4];
  const Word counts = std::popcount(a) + 100 * std::countl_zero(a) + 10'000 * __builtin_ffs(i);
#endif
  const Word results[]{
      a + b,
      a - b,
      a * b,
      b == 0 ? 0 : a / b,
      b == 0 ? 0 : a % b,
      Word(y < 2 ? 0 : x / y),
      Word(j < 2 ? 0 : i % j),
      u / 7,
      Word(i / 10),
      Word(std::int64_t{i} * j),
      Word{u} * v,
      Word(product),
      Word(product >> 64),
      Word(__int128_t{x} * y >> 64),
      Word(x >> v % 64),
      a << v % 64,
      Word(i >> v % 32),
      std::rotl(u, j % 32),
      u >> 7 & 0x3ff,
      Word(short(i >> 5)),
      Word(std::int8_t(a)),
      (u & ~0xff00U) | (v & 0xff) << 8,
      Word(x < y ? x : y),
      u > v ? u : v,
      Word(x <= y) + 2 * (a >= b) + 4 * (i > j) + 8 * (u < v) + 16 * (short(i) == short(j)),
      counts,
      bits(f + g),
      bits(f * g),
      bits(f / g),
      bits(fmaf(f, g, f)),
      bits(sqrtf(f)),
      bits(-fabsf(f)),
      bits(d - e),
      bits(d / e),
      bits(fma(d, e, d)),
      bits(sqrt(d)),
      bits(copysignf(f, g)),
      bits(floorf(f)),
      bits(rintf(f)),
      bits(ceil(d)),
      bits(trunc(d)),
      Word(f < g) + 2 * (f >= g) + 4 * (f != g) + 8 * !(d > e) + 16 * bool(isinf(f)),
      bits(float(d)),
      bits(double{f}),
      bits(float(x)),
      bits(float(a)),
      bits(double(a)),
      bits(float(u)),
      Word(fabsf(f) < 2e9F ? int(f) : 0),
      fabs(d) < 1e19 ? Word(fabs(d)) : 0,
      bits(__half2float(half)),
      bits(__half2float(__float2half_rz(f))),
      bits(__half2float(__float2half_ru(f))),
      bits(__half2float(__double2half(d))),
      bits(__half2float(__hadd(half, __float2half_rn(g)))),
      bits(__half2float(__high2half(__hmul2(__floats2half2_rn(1, f), __float2half2_rn(g))))),
      Word(__hlt(half, __float2half_rn(g))),
      bits(__bfloat162float(__float2bfloat16_rn(f))),
      bits(__bfloat162float(__float2bfloat16_rd(f))),
      __nv_cvt_float2_to_fp8x2({f, float(j % 999) / 7}, __NV_SATFINITE, __NV_E4M3),
      __nv_cvt_halfraw2_to_fp8x2(__floats2half2_rn(g, float(i % 999) / 9e6F), __NV_SATFINITE,
                                 __NV_E5M2),
      bits(__half2float(__half(__nv_cvt_fp8_to_halfraw(u + v, __NV_E4M3)))),
      bits(__high2float(__half2(__nv_cvt_fp8x2_to_halfraw2(u + v, __NV_E5M2)))),
      bits(fmodf(float(i % 1000), 7.5F)),
      Word(pair.low),
      bits(pair.high),
      Word(total),
      Word(prime)};
  static_assert(sizeof(results) == kExpressions * sizeof(Word));
  for (const Word result : results) *out++ = result;
}

/// The grid and the blocks have three dimensions, and a block's last warp is not full.
__global__ void evaluate_all(const Word* inputs, int count, Word* results) {
  const int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const int threads = blockDim.x * blockDim.y * blockDim.z;
  for (int k = block * threads + thread; k < count * count;
       k += threads * gridDim.x * gridDim.y * gridDim.z) {
    expressions(inputs[k / count], inputs[k % count], results + k * kExpressions);
  }
}

}  // namespace

std::vector<Word> evaluate(const std::vector<Word>& inputs, bool on_device) {
  const auto count = static_cast<int>(inputs.size());
  std::vector<Word> results(count * count * kExpressions);
  if (!on_device) {
    for (int k = 0; k < count * count; ++k) {
      expressions(inputs[k / count], inputs[k % count], &results[k * kExpressions]);
    }
    return results;
  }
  Word* memory = nullptr;
  cudaMalloc(&memory, (count + results.size()) * sizeof(Word));
  cudaMemcpy(memory, inputs.data(), count * sizeof(Word), cudaMemcpyDefault);
  evaluate_all<<<dim3(2, 3, 2), dim3(5, 3, 3)>>>(memory, count, memory + count);
  cudaMemcpy(results.data(), memory + count, results.size() * sizeof(Word), cudaMemcpyDefault);
  cudaFree(memory);
  if (const cudaError_t status = cudaGetLastError(); status != cudaSuccess) {
    throw std::runtime_error(cudaGetErrorString(status));
  }
  return results;
}

}  // namespace embsim::ptx
