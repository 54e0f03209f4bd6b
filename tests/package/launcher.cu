// A user's own kernel and launcher, which run on the interpreter. Given any argument, the program
// looks up a row past the end of its table.

#include <embsim/ptx.h>

#include <cstdio>
#include <numeric>
#include <vector>

constexpr int kRows = 8, kDim = 32;

__global__ void gather(const float* table, int first_row, float* output) {
  const int row = first_row + blockIdx.x;
  output[blockIdx.x * kDim + threadIdx.x] = table[row * kDim + threadIdx.x];
}

int main(int argc, char** /*argv*/) {
  std::vector<float> values(kRows * kDim);
  std::iota(values.begin(), values.end(), 0.0F);
  const std::size_t bytes = values.size() * sizeof(float);
  float *table = nullptr, *output = nullptr;
  cudaMalloc(&table, bytes);
  cudaMalloc(&output, bytes);
  cudaMemcpy(table, values.data(), bytes, cudaMemcpyHostToDevice);

  const embsim::ptx::Counts counts =
      embsim::ptx::count([&] { gather<<<kRows, kDim>>>(table, argc - 1, output); });
  if (const cudaError_t status = cudaDeviceSynchronize()) {
    std::puts(cudaGetErrorString(status));
    return 1;
  }
  cudaMemcpy(values.data(), output, bytes, cudaMemcpyDeviceToHost);
  std::printf("last %g, sector use %g\n", values.back(),
              counts.total("gather").stores.sector_use());
  cudaFree(output);
  cudaFree(table);
  return cudaDeviceReset();
}
