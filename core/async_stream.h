#pragma once

#include <memory>

#include "core/event.h"
#include "core/workspaces.h"

namespace embsim {

/// The stream of a GPU backend, whose work runs behind the host.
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
};

}  // namespace embsim
