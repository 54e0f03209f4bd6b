#include "gpu/ptx/cudart/runtime.h"

// The API's streams, events and graphs.

using namespace embsim::ptx;

// NOLINTBEGIN(readability-identifier-naming): CUDA declares these, and leaves them to its library.
struct CUevent_st {
  int device;
  bool keeps_time;
  std::shared_ptr<Mark> mark{};  ///< The latest recording.
};
struct CUgraph_st {
  Graph operations;
};
struct CUgraphExec_st {
  Graph operations;
};
// NOLINTEND(readability-identifier-naming)

namespace {

const Refusal kNotReady{cudaErrorNotReady, "device not ready"};

void require_uncaptured(const std::shared_ptr<Graph>& capture) {
  if (!capture) return;
  throw Refusal{cudaErrorStreamCaptureUnsupported,
                "the host cannot wait for work that is being captured"};
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): CUDA's are in another style.

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return api_call([&](Runtime& state) {
    *stream = reinterpret_cast<cudaStream_t>(
        &state.device.create_queue(this_thread().device, (flags & cudaStreamNonBlocking) == 0));
  });
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, 0); }

/// All streams have the priority 0. CUDA too clamps a priority to the range that it has.
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  for (int* priority : {least, greatest}) {
    if (priority != nullptr) *priority = 0;
  }
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return api_call([&](Runtime& state) { state.device.destroy(state.queue(stream)); });
}

#if CUDART_VERSION >= 12080
cudaError_t cudaStreamGetDevice(cudaStream_t stream, int* device) {
  return api_call([&](Runtime& state) { *device = state.queue(stream).device; });
}
#endif

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return api_call([&](Runtime& state) {
    require_uncaptured(state.queue(stream).capture);
    state.require_no_capture("waiting");
    state.device.wait(state.queue(stream));
    state.report_fault();
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return api_call([&](Runtime& state) {
    if (!event->mark) return;
    if (state.queue(stream).capture && !event->mark->capture) {
      throw Refusal{cudaErrorStreamCaptureIsolation,
                    "a capturing stream cannot wait for an event from outside its capture"};
    }
    if (event->mark->capture != state.queue(stream).capture) {
      throw embsim::Error("cudaStreamWaitEvent",
                          "the event was recorded in a capture that this stream is not in, and the "
                          "interpreter lacks graphs of several streams");
    }
    state.device.make_wait(state.queue(stream), event->mark);
  });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  return api_call([&](Runtime& state) {
    state.device.submit(state.queue(stream), [=, &state](Queue& /*on*/) {
      ++state.device.machine.counts.host_functions;
      function(data);
    });
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return api_call([&](Runtime& state) {
    ++state.device.machine.counts.events_created;
    *event = new CUevent_st{this_thread().device, (flags & cudaEventDisableTiming) == 0};
  });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return api_call([&](Runtime& /*state*/) { delete event; });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return api_call([&](Runtime& state) {
    if (state.queue(stream).device != event->device) {
      throw Refusal{cudaErrorInvalidResourceHandle, "the event belongs to another device"};
    }
    event->mark = state.device.record(state.queue(stream));
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return api_call([&](Runtime& state) {
    ++state.device.machine.counts.syncs;
    ++state.device.machine.counts.event_waits;
    if (!event->mark) return;
    require_uncaptured(event->mark->capture);
    state.device.wait(*event->mark);
    state.report_fault();
  });
}

/// Work makes no progress by itself, so a host that keeps asking is taken to wait.
cudaError_t cudaEventQuery(cudaEvent_t event) {
  constexpr int kPatience = 1000;
  return api_call([&](Runtime& state) {
    if (!event->mark) return;
    require_uncaptured(event->mark->capture);
    if (event->mark->queue != nullptr) {
      if (++event->mark->queries < kPatience) throw Refusal(kNotReady);
      ++state.device.machine.counts.syncs;
      ++state.device.machine.counts.event_waits;
    }
    state.device.wait(*event->mark);
    state.report_fault();
  });
}

/// Gives the host's time between the two, which says nothing about a GPU's.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return api_call([&](Runtime& /*state*/) {
    for (const CUevent_st* event : {start, end}) {
      if (!event->mark || !event->keeps_time) {
        throw Refusal{cudaErrorInvalidResourceHandle, "the event has recorded no time"};
      }
      if (event->mark->queue != nullptr) throw Refusal(kNotReady);
    }
    using Milliseconds = std::chrono::duration<float, std::milli>;
    *milliseconds = Milliseconds(end->mark->time - start->mark->time).count();
  });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return api_call([&](Runtime& state) {
    Queue& queue = state.queue(stream);
    if (queue.capture || state.device.find(stream) == nullptr) {
      throw Refusal{cudaErrorIllegalState, "the stream is the default one, or is capturing"};
    }
    queue.capture = std::make_shared<Graph>();
    state.capture_ids[queue.capture.get()] = ++state.captures_begun;
    this_thread().captures += mode == cudaStreamCaptureModeRelaxed ? 0 : 1;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return api_call([&](Runtime& state) {
    const std::shared_ptr<Graph> capture = state.queue(stream).capture;
    if (!capture) throw Refusal{cudaErrorIllegalState, "the stream is not capturing"};
    state.queue(stream).capture.reset();
    state.capture_ids.erase(capture.get());
    this_thread().captures = std::max(this_thread().captures - 1, 0);
    *graph = new CUgraph_st{*capture};
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return api_call([&](Runtime& state) {
    *status =
        state.queue(stream).capture ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  });
}

/// Gives the status and the id, and refuses to describe the graph.
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** nodes,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData** /*edges*/,
#endif
                                     std::size_t* node_count) {
  return api_call([&](Runtime& state) {
    if (graph != nullptr || nodes != nullptr || node_count != nullptr)
      throw embsim::Error("cudaStreamGetCaptureInfo", "the interpreter's graphs have no nodes");
    const Graph* capture = state.queue(stream).capture.get();
    *status = capture != nullptr ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    if (capture != nullptr && id != nullptr) *id = state.capture_ids.at(capture);
  });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, this_thread().capture_mode);
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  return api_call([&](Runtime& /*state*/) { *executable = new CUgraphExec_st{graph->operations}; });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return api_call([&](Runtime& state) {
    for (const Operation& one : executable->operations)
      state.device.submit(state.queue(stream), one);
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return api_call([&](Runtime& /*state*/) { delete graph; });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return api_call([&](Runtime& /*state*/) { delete executable; });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
