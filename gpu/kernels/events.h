#pragma once

#include <memory>
#include <mutex>
#include <type_traits>
#include <vector>

#include "core/event.h"
#include "gpu/faults.h"
#include "gpu/kernels/platform.h"

namespace embsim::EMBSIM_GPU {

struct DestroyEvent {
  void operator()(cudaEvent_t event) const { cudaEventDestroy(event); }
};
using EventHandle = std::unique_ptr<std::remove_pointer_t<cudaEvent_t>, DestroyEvent>;

/// Creates an event on the current GPU.
EventHandle create_event();
/// Whether the GPU has reached an event, without waiting.
bool is_reached(cudaEvent_t event);

/// One stream's CUDA events, each of which is used again once its `Event` has ended. The stream and
/// its events share the pool, since an event may outlive its stream.
class EventPool {
 public:
  /// An event, and a pinned word to which the stream can copy its fault word.
  struct Entry {
    EventHandle event;
    FaultCode* fault;
  };

  explicit EventPool(const Backend& backend) : backend_(backend) {}

  Entry take();
  void put_back(Entry entry) noexcept;

 private:
  /// The events that are created together, when none is free.
  static constexpr int kEventsAtOnce = 16;

  const Backend& backend_;
  std::mutex mutex_;
  std::vector<Entry> free_;
  std::vector<Buffer<FaultCode>> faults_;
};

}  // namespace embsim::EMBSIM_GPU
