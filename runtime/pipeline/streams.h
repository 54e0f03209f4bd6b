#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "embsim/backend.h"
#include "runtime/pipeline/unroller.h"

namespace embsim {

/// The host's thread and the streams of a schedule, on one backend. Only one thread calls it.
class Streams {
 public:
  using Work = std::function<void(Stream&)>;

  struct Timing {
    const Entry* entry;
    std::int64_t batch;
    double start_us;  ///< Since the streams were made.
    double end_us;
  };

  Streams() = default;
  Streams(const Streams&) = delete;
  Streams& operator=(const Streams&) = delete;
  virtual ~Streams() = default;

  // Each of these may throw what any earlier work threw.

  /// Work on the host's stream is done on return.
  virtual void enqueue(const Operation& operation, bool timed, Work work) = 0;
  /// Waits for all work.
  virtual void finish() = 0;

  /// Drops what has not started, and waits for the rest.
  virtual void abandon() noexcept = 0;
  /// Call it only when no work is left.
  virtual const std::vector<Timing>& timings() const = 0;
};

/// A thread for each stream.
std::unique_ptr<Streams> make_thread_streams(const Backend& backend, const StreamOptions& options,
                                             int count);
/// For a backend with events, whose streams the host's thread feeds.
std::unique_ptr<Streams> make_gpu_streams(const Backend& backend, const StreamOptions& options,
                                          int count);

}  // namespace embsim
