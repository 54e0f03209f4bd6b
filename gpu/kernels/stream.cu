#include <cstring>
#include <limits>

#include "gpu/kernels/events.h"
#include "gpu/kernels/staging.h"
#include "gpu/kernels/stream.h"

namespace embsim::EMBSIM_GPU {
namespace {

cudaStream_t create_stream(int device, [[maybe_unused]] std::uint64_t seed) {
  const OnDevice on_device(device);
  cudaStream_t stream = nullptr;
  check_status(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
#ifndef __CUDACC__
  seed_schedule(stream, seed);
#endif
  return stream;
}

bool is_pageable(const void* address) {
  cudaPointerAttributes attributes{};
  check_status(cudaPointerGetAttributes(&attributes, address), "copying");
  return attributes.type == cudaMemoryTypeUnregistered;
}

}  // namespace

GpuStream::GpuStream(const Backend& backend, const StreamOptions& options)
    : AsyncStream(backend_for(backend, options)),
      device_(device_of(this->backend())),
      owned_(options.external == nullptr ? create_stream(device_, options.seed) : nullptr,
             cudaStreamDestroy),
      handle_(owned_ ? owned_.get() : static_cast<cudaStream_t>(options.external)),
      fault_(this->backend(), 1),
      cub_scratch_(this->backend()),
      events_(std::make_shared<EventPool>(this->backend())),
      staging_(std::make_unique<Staging>(this->backend(), handle())) {
  clear_fault();
}

GpuStream::~GpuStream() = default;

GpuStream::Handle GpuStream::handle() {
  if (capture_id() != 0) held_.hold_all();
  return {handle_, OnDevice(device_)};
}

void GpuStream::clear_fault() {
  static_assert(kNoFault == ~FaultCode{0});
  fill(fault_.view(), 0xff);
}

void GpuStream::synchronize() {
  refuse_capture("synchronize", "a graph cannot make the host wait");
  FaultCode fault = kNoFault;
  copy(fault_.view(), View(&fault, 1));
  if (fault == kNoFault) return;
  clear_fault();
  throw error_for(fault);
}

void GpuStream::wait_for_device() {
  const OnDevice on_device(device_);
  check_status(cudaDeviceSynchronize(), "waiting for the GPU");
}

double GpuStream::time(const std::function<void()>& work) {
  const std::unique_ptr<Event> start = record_event(/*is_checked=*/false);
  work();
  const std::unique_ptr<Event> end = record_event(/*is_checked=*/false);
  synchronize();
  return end->seconds_since(*start);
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
  if (from_host) refuse_capture("a copy from the host", "a replay would not read the host again");
  if (to_host) refuse_capture("a copy to the host", "a graph cannot make the host wait");
  const Handle stream = handle();
  if (from_host && is_pageable(from.data())) return staging_->upload(from, to.data());
  if (to_host && is_pageable(to.data())) return staging_->download(from.data(), to);
  check_status(cudaMemcpyAsync(to.data(), from.data(), from.size(), cudaMemcpyDefault, stream),
               "copying");
  if (to_host) check_status(cudaStreamSynchronize(stream), "waiting for the GPU");
}

void GpuStream::do_fill(View<std::byte> target, std::uint8_t byte) {
  check_status(cudaMemsetAsync(target.data(), byte, target.size(), handle()), "filling memory");
}

}  // namespace embsim::EMBSIM_GPU
