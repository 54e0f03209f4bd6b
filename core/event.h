#pragma once

#include "embsim/backend.h"

namespace embsim {

/// A point in a GPU stream's queue, which is reached once all work before it is done.
class Event {
 public:
  Event() = default;
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  virtual ~Event() = default;

  /// What is queued on `stream` from now on starts only after this point.
  virtual void stream_wait(Stream& stream) const = 0;
  /// Blocks the host until the stream has reached this point.
  virtual void wait() const = 0;
  /// The seconds from an earlier event to this one. Both must have been reached.
  virtual double seconds_since(const Event& earlier) const = 0;
};

}  // namespace embsim
