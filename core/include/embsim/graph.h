#pragma once

#include <functional>

#include "embsim/backend.h"

namespace embsim {

/// A CUDA graph: work that is captured once from a stream of `cuda` or `emulated`, and is then
/// queued again with one call. A replay reads and writes the same arrays as the captured calls, and
/// runs none of their host code.
///
/// Run the work once before capturing it, so that its buffers have their sizes. Work that must
/// allocate, wait or copy host memory cannot be captured, and throws.
class Graph {
 public:
  /// Calls `work`, and captures what that queues on `stream` without running it. The stream must
  /// outlive the graph. A `Buffer` that exists now gives its memory back only when the graph ends.
  Graph(Stream& stream, const std::function<void()>& work);

  /// Queues the captured work on its stream.
  void replay() const { replay_(); }

 private:
  std::function<void()> replay_;
};

}  // namespace embsim
