#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "core/event.h"
#include "embsim/postproc.h"

namespace embsim::python {

/// A CUDA stream of the caller's, on which calls queue their work and return without waiting.
///
/// Each call ends with an event. The call's arrays are held until a later call finds that event
/// reached, and a bad id that the work met is thrown then. Outputs come from a pool, because
/// `cudaFree` waits for the GPU. Only this stream uses the pool, so memory that the caller has
/// dropped can be given out again at once. Call every function without the GIL.
class CallerStream {
 public:
  /// Gives the one object for a `cudaStream_t`, which lasts as long as the process.
  static CallerStream& of(int device, std::uintptr_t handle);
  /// Waits for every stream that has been used, and frees the memory that is idle in its pools.
  static void synchronize_all();

  CallerStream(int device, std::uintptr_t handle);

  /// Waits for the calls so far, and throws if one of them met bad input.
  void wait();
  /// What is queued on `other` from now on starts after this stream's calls so far.
  void precede(Stream& other);

  /// Starts a call, which has the stream to itself while it keeps the lock. The functions below
  /// are for that call.
  std::unique_lock<std::recursive_mutex> begin_call();
  Stream& stream() const { return *stream_; }
  /// Gives a buffer of at least so many bytes. If the GPU is full, idle memory is freed first.
  std::shared_ptr<Buffer<std::byte>> take_buffer(std::int64_t bytes);
  std::shared_ptr<BackendBatch> take_batch();
  /// Keeps `held` alive until the work that has been queued so far is done.
  void end_call(std::vector<std::shared_ptr<void>> held);

 private:
  struct QueuedCall {
    std::unique_ptr<Event> end;
    std::vector<std::shared_ptr<void>> held;
  };

  /// Forgets the calls whose work is done, or with `waits` all calls.
  void retire_calls(bool waits);
  /// Frees what nothing uses in the pools, unless another thread is in a call on this stream.
  void free_idle();

  std::unique_ptr<Stream> stream_;
  std::recursive_mutex turn_;  ///< It is recursive, since dropping an array may run any Python.
  std::deque<QueuedCall> queued_;
  // An entry of these pools is free when nothing else shares it.
  std::vector<std::shared_ptr<Buffer<std::byte>>> buffers_;
  std::vector<std::shared_ptr<BackendBatch>> batches_;
};

}  // namespace embsim::python
