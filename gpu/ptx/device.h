#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "embsim/error.h"
#include "gpu/ptx/launch.h"

// Streams, events and graphs. Queued work runs only when the host waits for it, so host code that
// forgets to wait reads old values. Each stream carries a vector clock, so a missing wait between
// two streams is found whichever of them happens to run first.

namespace embsim::ptx {

struct Queue;

/// A kernel, a copy, a fill or a host function.
using Operation = std::function<void(Queue&)>;
/// The operations that were captured from one stream.
using Graph = std::vector<Operation>;

/// One recording of an event.
struct Mark {
  Queue* queue = nullptr;  ///< The stream that has yet to reach the mark, if any.
  Clock clock{};
  std::chrono::steady_clock::time_point time{};
  std::shared_ptr<Graph> capture{};  ///< The capture in which the event was recorded, if any.
  int queries = 0;
};

/// A stream.
struct Queue {
  struct Entry {
    Operation operation;
    Clock host;  ///< What the host knew to be done when it queued the operation.
    bool is_wait_or_mark;
  };

  int number;
  int device;
  bool is_blocking;  ///< Whether it takes turns with the default stream.
  std::deque<Entry> entries{};
  Clock clock{};
  Time last_access = 0;
  std::shared_ptr<Graph> capture{};
  bool was_just_awaited = false;  ///< By a copy to pageable memory, so that the wait counts once.
};

/// All GPUs of the machine. Its callers take turns.
class Device {
 public:
  Queue& create_queue(int device, bool is_blocking);
  void destroy(Queue& queue);
  /// The stream with that address, or null.
  Queue* find(const void* handle);
  Queue& default_queue(int device);

  /// Queues an operation, or adds it to the stream's capture.
  void submit(Queue& queue, Operation operation);
  void launch(Queue& queue, KernelCall call);
  /// Queues a copy. As in CUDA, a pageable source is read now, and a pageable target is awaited.
  void copy(Queue& queue, void* to, const void* from, std::int64_t bytes);
  void fill(Queue& queue, void* to, int byte, std::int64_t bytes);

  std::shared_ptr<Mark> record(Queue& queue);
  void make_wait(Queue& queue, const std::shared_ptr<Mark>& mark);

  // The host waits.
  void wait(Queue& queue);
  void wait(const Mark& mark);
  void wait_for_device(int device);
  void wait_for_all();
  /// Runs all queued work, which the host does not learn of.
  void drain();

  Machine machine;
  /// The first fault since the last was reported. Until then, work is dropped.
  std::optional<Error> fault;

 private:
  /// The memory at one end of a copy, which has no storage if it is pageable.
  struct Region {
    Storage* storage;
    std::int64_t offset;
  };

  void enqueue(Queue& queue, Operation operation, bool is_wait_or_mark);
  template <class IsDone>
  void run(Queue& queue, const IsDone& is_done);
  void learn(const Clock& clock);
  Region locate(const void* pointer, std::int64_t bytes, const char* actor) const;
  void touch(Queue& queue, const Region& region, std::int64_t bytes, bool writes, int site);

  std::list<Queue> queues_;
  std::map<int, Queue*> default_queues_;
  Clock host_;
  std::vector<std::pair<int, Time>> destroyed_;  ///< Streams whose last work nobody has waited for.
  int streams_created_ = 0;
  int copy_site_ = add_site({"a copy", ""});
  int fill_site_ = add_site({"a fill", ""});
};

}  // namespace embsim::ptx
