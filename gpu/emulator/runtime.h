#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "gpu/emulator/scheduler.h"

// The part of CUDA's runtime API that the project uses. Queued work runs only when something
// waits for it, so a missing wait gives wrong results here too. A kernel's failure is thrown, as
// an `Error`, by its stream's next `cudaStreamSynchronize`.

// NOLINTBEGIN(readability-identifier-naming)
namespace embsim::emulated {

enum cudaError_t {
  cudaSuccess,
  cudaErrorMemoryAllocation,
  cudaErrorNotReady,
  cudaErrorStreamCaptureUnsupported,
};
enum cudaMemoryType { cudaMemoryTypeUnregistered, cudaMemoryTypeDevice };
enum cudaStreamCaptureMode { cudaStreamCaptureModeThreadLocal, cudaStreamCaptureModeRelaxed };
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive };
enum cudaMemcpyKind { cudaMemcpyDefault };
inline constexpr unsigned cudaHostAllocMapped = 2;
inline constexpr unsigned cudaStreamNonBlocking = 1;

using cudaStream_t = struct QueuedWork*;
using cudaEvent_t = struct RecordedEvent*;
using cudaGraph_t = struct CapturedQueue*;
using cudaGraphExec_t = cudaGraph_t;

struct cudaPointerAttributes {
  cudaMemoryType type;
};

const char* cudaGetErrorString(cudaError_t error);
inline cudaError_t cudaGetLastError() { return cudaSuccess; }

// There is one GPU, whose index is 0.
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDevice(int* index);
inline cudaError_t cudaSetDevice(int /*index*/) { return cudaSuccess; }
cudaError_t cudaDeviceSynchronize();

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address);
cudaError_t cudaMalloc(void** data, std::size_t bytes);
cudaError_t cudaFree(void* data);
/// Kernels reach mapped memory as they do the device's own, and nothing here models its speed.
inline cudaError_t cudaHostAlloc(void** data, std::size_t bytes, unsigned /*flags*/) {
  return cudaMalloc(data, bytes);
}
inline cudaError_t cudaFreeHost(void* data) { return cudaFree(data); }
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);
cudaError_t cudaMemsetAsync(void* to, int byte, std::size_t bytes, cudaStream_t stream);

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
inline cudaError_t cudaStreamGetDevice(cudaStream_t /*stream*/, int* index) {
  return cudaGetDevice(index);
}
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event);

cudaError_t cudaEventCreate(cudaEvent_t* event);
cudaError_t cudaEventDestroy(cudaEvent_t event);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventQuery(cudaEvent_t event);
cudaError_t cudaEventSynchronize(cudaEvent_t event);
/// The host's time between the two, which says nothing about a GPU's.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end);

// A graph holds the work of one stream. While a thread captures, it may neither allocate nor wait,
// unless its mode is relaxed.
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode);
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph);
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id);
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode);
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* instance, cudaGraph_t graph,
                                 unsigned long long flags);
cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t stream);
cudaError_t cudaGraphDestroy(cudaGraph_t graph);
inline cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance) {
  return cudaGraphDestroy(instance);
}

// What CUDA has no name for.

/// Seeds the order in which a stream's kernels run their blocks and threads.
void seed_schedule(cudaStream_t stream, std::uint64_t seed);
/// Queues host code on a stream, to run in order with its kernels and copies.
void enqueue(cudaStream_t stream, std::function<void()> work);
/// Queues a kernel, whose every thread runs `body`.
void enqueue_kernel(cudaStream_t stream, const char* name, dim3 grid, dim3 block,
                    std::function<void()> body);
/// Whether `cudaMalloc` gave out this address.
bool is_device_memory(const void* address);

}  // namespace embsim::emulated
// NOLINTEND(readability-identifier-naming)
