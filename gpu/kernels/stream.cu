#include <cstring>
#include <limits>

#include "gpu/kernels/stream.h"

namespace embsim::EMBSIM_GPU {
namespace {

cudaStream_t create_stream([[maybe_unused]] std::uint64_t seed) {
  cudaStream_t stream = nullptr;
  check_status(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
#ifndef __CUDACC__
  seed_schedule(stream, seed);
#endif
  return stream;
}

auto record_event(cudaStream_t stream) {
  cudaEvent_t event = nullptr;
  check_status(cudaEventCreate(&event), "creating an event");
  std::unique_ptr<std::remove_pointer_t<cudaEvent_t>, cudaError_t (*)(cudaEvent_t)> owner(
      event, cudaEventDestroy);
  check_status(cudaEventRecord(event, stream), "recording an event");
  return owner;
}

}  // namespace

GpuStream::GpuStream(const Backend& backend, const StreamOptions& options)
    : Stream(backend),
      handle_(create_stream(options.seed), cudaStreamDestroy),
      fault_(backend, 1),
      cub_scratch_(backend) {
  fault_.assign(*this, {&kNoFault, 1});
}

void GpuStream::synchronize() {
  FaultCode fault = kNoFault;
  copy(fault_.view(), View(&fault, 1));
  if (fault == kNoFault) return;
  fault_.assign(*this, {&kNoFault, 1});
  throw error_for(fault);
}

double GpuStream::time(const std::function<void()>& work) {
  const auto start = record_event(handle());
  work();
  const auto end = record_event(handle());
  synchronize();
  float milliseconds = 0;
  check_status(cudaEventElapsedTime(&milliseconds, start.get(), end.get()), "timing");
  return milliseconds / 1e3;
}

dim3 GpuStream::grid_of(std::int64_t blocks, const char* kernel) {
  if (blocks > std::numeric_limits<int>::max()) {
    throw Error(kernel, "the batch is too large for one launch", "split the batch");
  }
  return {static_cast<unsigned>(blocks)};
}

void GpuStream::do_copy(View<const std::byte> from, View<std::byte> to) {
  const bool from_host = from.memory() == Memory::host;
  const bool to_host = to.memory() == Memory::host;
  if (from_host && to_host) {
    std::memmove(to.data(), from.data(), from.size());
    return;
  }
  check_status(cudaMemcpyAsync(to.data(), from.data(), from.size(), cudaMemcpyDefault, handle()),
               "copying");
  if (to_host) check_status(cudaStreamSynchronize(handle()), "waiting for the GPU");
}

void GpuStream::do_fill(View<std::byte> target, std::uint8_t byte) {
  check_status(cudaMemsetAsync(target.data(), byte, target.size(), handle()), "filling memory");
}

}  // namespace embsim::EMBSIM_GPU
