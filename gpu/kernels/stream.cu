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

class GpuEvent final : public Event {
 public:
  explicit GpuEvent(GpuStream& stream) : handle_(create(), cudaEventDestroy) {
    check_status(cudaEventRecord(handle_.get(), stream.handle()), "recording an event");
  }

  void stream_wait(Stream& stream) const override {
    check_status(cudaStreamWaitEvent(static_cast<GpuStream&>(stream).handle(), handle_.get()),
                 "ordering two streams");
  }

  void wait() const override {
    check_status(cudaEventSynchronize(handle_.get()), "waiting for the GPU");
  }

  double seconds_since(const Event& earlier) const override {
    float milliseconds = 0;
    check_status(
        cudaEventElapsedTime(&milliseconds, static_cast<const GpuEvent&>(earlier).handle_.get(),
                             handle_.get()),
        "timing");
    return milliseconds / 1e3;
  }

 private:
  static cudaEvent_t create() {
    cudaEvent_t event = nullptr;
    check_status(cudaEventCreate(&event), "creating an event");
    return event;
  }

  std::unique_ptr<std::remove_pointer_t<cudaEvent_t>, cudaError_t (*)(cudaEvent_t)> handle_;
};

}  // namespace

std::unique_ptr<Event> record_event(Stream& stream) {
  return std::make_unique<GpuEvent>(static_cast<GpuStream&>(stream));
}

GpuStream::GpuStream(const Backend& backend, const StreamOptions& options)
    : WorkspaceStream(backend),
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
  const GpuEvent start(*this);
  work();
  const GpuEvent end(*this);
  synchronize();
  return end.seconds_since(start);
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
