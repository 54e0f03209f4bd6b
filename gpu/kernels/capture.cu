// The capture of a stream's work in a CUDA graph, whether by a `Graph` or by the stream's owner.

#include <utility>

#include "gpu/kernels/stream.h"

namespace embsim::EMBSIM_GPU {
namespace {

/// An instantiated graph, and the memory that it may use.
struct CapturedWork {
  HeldMemory memory;
  std::unique_ptr<std::remove_pointer_t<cudaGraphExec_t>, cudaError_t (*)(cudaGraphExec_t)> graph{
      nullptr, cudaGraphExecDestroy};
};

/// Lets the calling thread allocate and wait during a capture, until this object ends.
class RelaxedCapture {
 public:
  RelaxedCapture() { check_status(cudaThreadExchangeStreamCaptureMode(&mode_), "capturing"); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

}  // namespace

std::function<void()> GpuStream::capture(const std::function<void()>& work) {
  refuse_capture("a graph", "captures do not nest");
  const OnDevice on_device(device_);
  const auto captured = std::make_shared<CapturedWork>();
  check_status(cudaStreamBeginCapture(handle_, cudaStreamCaptureModeThreadLocal), "capturing");

  // What the capture holds goes to its graph, and not to the stream.
  std::swap(held_, captured->memory);
  std::exception_ptr failure;
  try {
    held_.hold_all();
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  std::swap(held_, captured->memory);

  cudaGraph_t graph = nullptr;
  cudaError_t status = cudaStreamEndCapture(handle_, &graph);
  cudaGraphExec_t instance = nullptr;
  if (status == cudaSuccess) {
    if (!failure) status = cudaGraphInstantiate(&instance, graph, 0);
    cudaGraphDestroy(graph);
  }
  if (failure) {
    cudaGetLastError();  // The work's own error says more than that of the broken capture.
    std::rethrow_exception(failure);
  }
  check_status(status, "capturing");
  captured->graph.reset(instance);

  return [this, captured] {
    refuse_capture("a replay", "captures do not nest");
    may_have_new_fault_ = true;
    check_status(cudaGraphLaunch(captured->graph.get(), handle()), "replaying a graph");
  };
}

std::uint64_t GpuStream::capture_id() const {
  const OnDevice on_device(device_);
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  unsigned long long id = 0;
  check_status(cudaStreamGetCaptureInfo(handle_, &status, &id), "using the stream");
  return status == cudaStreamCaptureStatusNone ? 0 : id + 1;
}

void GpuStream::outside_capture(const std::function<void()>& work) {
  const RelaxedCapture relaxed;
  work();
}

const void* GpuStream::upload_for_graph(View<const std::byte> bytes) {
  const RelaxedCapture relaxed;
  if (!side_) side_ = backend().make_stream({});
  Buffer<std::byte> uploaded(backend());
  uploaded.assign(*side_, bytes);
  side_->synchronize();
  held_.hold_all();
  return uploaded.data();
}

void GpuStream::refuse_capture(const char* what, const char* why) const {
  if (capture_id() == 0) return;
  throw Error(what, std::string("cannot be captured in a graph, since ") + why,
              "capture only calls whose arrays are all on the GPU, and that need no host work");
}

}  // namespace embsim::EMBSIM_GPU
