#include "gpu/emulator/runtime.h"

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "core/base/memory.h"

namespace embsim::emulated {

/// A graph.
struct CapturedQueue {
  std::vector<std::function<void()>> queue;
};

/// A stream.
struct QueuedWork {
  /// Runs the queue until `done` holds or nothing is left.
  template <class Done>
  void run_until(const Done& done) {
    while (!queue.empty() && !done()) {
      const std::function<void()> work = std::move(queue.front());
      queue.pop_front();
      try {
        work();
      } catch (const std::exception&) {
        if (!failure) failure = std::current_exception();
      }
    }
  }
  void run_all() {
    run_until([] { return false; });
  }

  std::deque<std::function<void()>> queue;
  Random schedule{0};
  std::exception_ptr failure;
  std::unique_ptr<CapturedQueue> capture;  ///< Takes the new work, while a capture is under way.
  unsigned long long capture_id = 0;
};

/// One recording of an event. A wait keeps to it even if the event is recorded again.
struct Mark {
  void wait() const {
    if (!reached) stream->run_until([this] { return reached; });
  }

  cudaStream_t stream = nullptr;
  bool reached = true;
  std::chrono::steady_clock::time_point time{};
};

struct RecordedEvent {
  std::shared_ptr<Mark> mark = std::make_shared<Mark>();
};

namespace {

/// There is one, and host threads take turns on it.
struct Device {
  std::recursive_mutex turn;
  std::map<cudaStream_t, std::unique_ptr<QueuedWork>> streams;
  std::map<std::uintptr_t, std::size_t, std::greater<>> allocations;
  unsigned long long captures = 0;
};

Device& device() {
  static Device instance;
  return instance;
}

std::unique_lock<std::recursive_mutex> take_turn() { return std::unique_lock(device().turn); }

thread_local int own_captures = 0;
thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeThreadLocal;

bool is_held_back_by_capture() {
  return own_captures > 0 && capture_mode != cudaStreamCaptureModeRelaxed;
}

void run_all_streams() {
  for (const auto& [handle, stream] : device().streams) stream->run_all();
}

}  // namespace

const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorMemoryAllocation) return "out of memory";
  if (error == cudaErrorNotReady) return "device not ready";
  return error == cudaSuccess ? "no error" : "operation not permitted when stream is capturing";
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* index) {
  *index = 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  if (own_captures > 0) return cudaErrorStreamCaptureUnsupported;
  const auto turn = take_turn();
  run_all_streams();
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  attributes->type = is_device_memory(address) ? cudaMemoryTypeDevice : cudaMemoryTypeUnregistered;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** data, std::size_t bytes) {
  if (is_held_back_by_capture()) return cudaErrorStreamCaptureUnsupported;
  if (!fits_in_memory(bytes) || posix_memalign(data, 256, bytes) != 0) {
    return cudaErrorMemoryAllocation;
  }
  std::memset(*data, 0xcd, bytes);  // A kernel that counts on zeros must not find them by luck.
  const auto turn = take_turn();
  device().allocations[reinterpret_cast<std::uintptr_t>(*data)] = bytes;
  return cudaSuccess;
}

cudaError_t cudaFree(void* data) {
  const auto turn = take_turn();
  run_all_streams();
  device().allocations.erase(reinterpret_cast<std::uintptr_t>(data));
  std::free(data);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  if (!is_device_memory(from)) {
    // CUDA stages pageable memory before it returns.
    const auto* first = static_cast<const char*>(from);
    enqueue(stream, [to, staged = std::vector<char>(first, first + bytes)] {
      std::memcpy(to, staged.data(), staged.size());
    });
  } else {
    enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  }
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* to, int byte, std::size_t bytes, cudaStream_t stream) {
  enqueue(stream, [=] { std::memset(to, byte, bytes); });
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  const auto turn = take_turn();
  auto created = std::make_unique<QueuedWork>();
  *stream = created.get();
  device().streams[*stream] = std::move(created);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const auto turn = take_turn();
  stream->run_all();
  device().streams.erase(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const auto turn = take_turn();
  if (stream->capture || is_held_back_by_capture()) return cudaErrorStreamCaptureUnsupported;
  stream->run_all();
  if (stream->failure) std::rethrow_exception(std::exchange(stream->failure, nullptr));
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event) {
  const auto turn = take_turn();
  enqueue(stream, [mark = event->mark] { mark->wait(); });
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  *event = new RecordedEvent;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const auto turn = take_turn();
  event->mark = std::make_shared<Mark>(Mark{.stream = stream, .reached = false});
  enqueue(stream, [mark = event->mark] {
    mark->reached = true;
    mark->time = std::chrono::steady_clock::now();
  });
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const auto turn = take_turn();
  return event->mark->reached ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const auto turn = take_turn();
  event->mark->wait();
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const auto turn = take_turn();
  using Milliseconds = std::chrono::duration<float, std::milli>;
  *milliseconds = Milliseconds(end->mark->time - start->mark->time).count();
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  const auto turn = take_turn();
  stream->capture = std::make_unique<CapturedQueue>();
  stream->capture_id = ++device().captures;
  ++own_captures;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const auto turn = take_turn();
  *graph = stream->capture.release();
  --own_captures;
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id) {
  const auto turn = take_turn();
  *status = stream->capture ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  *id = stream->capture_id;
  return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* instance, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  *instance = new CapturedQueue(*graph);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t stream) {
  for (const std::function<void()>& work : instance->queue) enqueue(stream, work);
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

void seed_schedule(cudaStream_t stream, std::uint64_t seed) {
  const auto turn = take_turn();
  stream->schedule = Random(seed);
}

void enqueue(cudaStream_t stream, std::function<void()> work) {
  // Like a GPU's, the queue is finite, which bounds the memory of copies that wait in it.
  constexpr std::size_t kDepth = 256;
  const auto turn = take_turn();
  if (stream->capture) return stream->capture->queue.push_back(std::move(work));
  stream->queue.push_back(std::move(work));
  stream->run_until([&] { return stream->queue.size() <= kDepth; });
}

void enqueue_kernel(cudaStream_t stream, const char* name, dim3 grid, dim3 block,
                    std::function<void()> body) {
  enqueue(stream, [=, thread_body = std::move(body)] {
    // Later kernels would read what the failed one left unwritten.
    if (!stream->failure) run_grid(name, grid, block, stream->schedule, thread_body);
  });
}

bool is_device_memory(const void* address) {
  const auto turn = take_turn();
  const auto at = reinterpret_cast<std::uintptr_t>(address);
  const auto allocation = device().allocations.lower_bound(at);
  return allocation != device().allocations.end() && at - allocation->first < allocation->second;
}

}  // namespace embsim::emulated
