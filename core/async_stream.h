#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "core/event.h"
#include "core/workspaces.h"

namespace embsim {

/// The stream of a GPU backend, whose work runs behind the host and can be captured in a graph.
class AsyncStream : public WorkspaceStream {
 public:
  using WorkspaceStream::WorkspaceStream;

  /// Returns the stream as one of these, or null if it belongs to a CPU backend.
  static AsyncStream* of(Stream& stream) {
    return stream.backend().memory() == Memory::host ? nullptr : static_cast<AsyncStream*>(&stream);
  }

  /// Marks the present point with an event whose `wait` throws what `synchronize` would throw here.
  /// That wait leaves the stream's later work running, and the fault noted.
  virtual std::unique_ptr<Event> record_checked_event() = 0;
  /// Waits for the work of every stream on this stream's GPU.
  virtual void wait_for_device() = 0;

  /// Captures what `work` queues. Returns the function that queues it again, and owns the graph.
  virtual std::function<void()> capture(const std::function<void()>& work) = 0;
  /// The number of the capture that is under way, whoever began it, or 0 if there is none.
  virtual std::uint64_t capture_id() const = 0;
  /// Calls `work`, which may allocate and may wait for other streams even during a capture.
  virtual void outside_capture(const std::function<void()>& work) = 0;
  /// During a capture, uploads host bytes at once to memory that lasts as long as the graph.
  virtual const void* upload_for_graph(View<const std::byte> bytes) = 0;
};

/// The number of the capture that is under way on a stream of any backend, or 0 if there is none.
inline std::uint64_t capture_id_of(Stream& stream) {
  const AsyncStream* async = AsyncStream::of(stream);
  return async == nullptr ? 0 : async->capture_id();
}

}  // namespace embsim
