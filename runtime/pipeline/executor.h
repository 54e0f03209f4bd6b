#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <optional>

#include "embsim/timeline.h"
#include "runtime/pipeline/streams.h"

namespace embsim {

/// Runs a schedule. Batch b may use slot b modulo `Schedule::slots()` of whatever the caller keeps.
/// Once a stage has thrown, nothing is running, and every call throws the same.
class Executor {
 public:
  struct Work {
    /// Returns false if there is no such batch. It comes before `run` for the stage `read`.
    std::function<bool(std::int64_t batch)> read;
    std::function<void(const Entry& entry, std::int64_t batch, Stream& stream)> run;
  };

  /// Throws if the schedule has a hazard. It times the first `timed_batches`.
  Executor(Schedule schedule, const Backend& backend, const StreamOptions& options, Work work,
           std::int64_t timed_batches);

  /// Enqueues a step and returns its batch; or else all work is done.
  std::optional<std::int64_t> progress();
  /// Finishes the batches that were read, and reads no more until the next `progress`.
  void flush();
  /// Waits for what is enqueued.
  void wait();
  Timeline timeline();

 private:
  bool enqueue(const Operation& operation);
  void guarded(const std::function<void()>& action);

  const Schedule schedule_;
  Unroller unroller_;
  Work work_;
  std::int64_t timed_batches_;
  std::exception_ptr failure_;
  std::unique_ptr<Streams> streams_;
};

}  // namespace embsim
