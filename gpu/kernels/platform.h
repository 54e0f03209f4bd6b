#pragma once

// What differs between nvcc and the emulator. Kernels themselves never ask which one runs them.

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#define EMBSIM_GPU cuda
#else
#include "gpu/emulator/intrinsics.h"
#include "gpu/emulator/runtime.h"
#define EMBSIM_GPU emulated
#endif

#include <string>

#include "embsim/error.h"
#include "embsim/view.h"

namespace embsim::EMBSIM_GPU {

inline constexpr Memory kMemory = Memory::EMBSIM_GPU;

inline void check_status(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Clears it, or the next launch would report it as its own.
  if (status == cudaErrorStreamCaptureUnsupported) {
    throw Error(what, "cannot be captured in a graph",
                "run the work once before its capture, so that no buffer must grow, and leave "
                "out what waits");
  }
  throw Error(what, cudaGetErrorString(status),
              status == cudaErrorMemoryAllocation
                  ? "choose smaller tables, batches or caches"
                  : "check the GPU and its driver, or choose another backend");
}

/// `kernel<<<grid, block, 0, stream>>>(args...)`.
template <class... Params, class... Args>
void launch_kernel(cudaStream_t stream, const char* name, void (*kernel)(Params...), dim3 grid,
                   dim3 block, const Args&... args) {
#ifdef __CUDACC__
  kernel<<<grid, block, 0, stream>>>(args...);
  check_status(cudaGetLastError(), name);
#else
  enqueue_kernel(stream, name, grid, block, [=] { kernel(args...); });
#endif
}

}  // namespace embsim::EMBSIM_GPU
