#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "embsim/backend.h"
#include "runtime/pipeline/unroller.h"

namespace embsim {

/// The host's thread and the streams of a schedule, on one backend. One thread calls them.
class Streams {
 public:
  using Work = std::function<void(Stream&)>;

  explicit Streams(const Schedule& schedule) : schedule_(schedule) {}
  Streams(const Streams&) = delete;
  Streams& operator=(const Streams&) = delete;
  virtual ~Streams() = default;

  // `enqueue` and `finish` may throw what any earlier work threw.

  /// Work on the host's stream is done on return.
  virtual void enqueue(const Operation& operation, bool timed, Work work) = 0;
  /// Waits for all work.
  virtual void finish() = 0;

  /// Drops what has not started, and waits for the rest.
  virtual void abandon() noexcept = 0;

  /// The timed operations, from when the streams were made. Read them only when no work is left.
  std::vector<Timeline::Span> spans;

 protected:
  const Schedule& schedule_;
};

/// Streams for a CPU backend, each of which is a thread.
std::unique_ptr<Streams> make_thread_streams(const Schedule& schedule, const Backend& backend,
                                             const StreamOptions& options);
/// Streams for a backend with events. The host's thread feeds them all.
std::unique_ptr<Streams> make_gpu_streams(const Schedule& schedule, const Backend& backend,
                                          const StreamOptions& options);

}  // namespace embsim
