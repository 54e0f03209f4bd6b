#include <deque>

#include "core/async_stream.h"
#include "core/ops/operator_table.h"
#include "runtime/pipeline/streams.h"

namespace embsim {
namespace {

/// A GPU's streams, ordered by events. The host's work has a stream too, for which the host waits
/// at once. Each operation ends with a checked event, so the host learns of a bad id when it sees
/// the operation done, and never waits for a whole stream until the pipeline drains.
class GpuStreams final : public Streams {
 public:
  GpuStreams(const Schedule& schedule, const Backend& backend, const StreamOptions& options)
      : Streams(schedule),
        record_(backend.operators().record_event),
        queues_(schedule.stream_names.size()) {
    const Entry* forward = schedule.entry_of(Role::forward);
    const StreamId of_caller = forward != nullptr ? forward->stream_id : kHostStream;
    StreamOptions own = options;
    own.external = nullptr;
    for (StreamId id = 0; id < std::ssize(queues_); ++id)
      queues_[id].stream = backend.make_stream(id == of_caller ? options : own);
    // The tables may still be starting up on the stream that made them.
    AsyncStream::of(*queues_[kHostStream].stream)->wait_for_device();
    origin_ = record_(*queues_[kHostStream].stream);
    origin_->wait();
  }
  ~GpuStreams() override { abandon(); }

  void enqueue(const Operation& operation, bool timed, Work work) override {
    const bool on_host = operation.done.stream_id == kHostStream;
    Queue& queue = queues_[operation.done.stream_id];
    for (const Mark& mark : operation.awaits) {
      Queue& other = queues_[mark.stream_id];
      if (on_host) {
        retire(other, mark.count);
      } else if (mark.count > other.retired) {
        other.pending[mark.count - other.retired - 1].end->stream_wait(*queue.stream);
      }
    }
    std::unique_ptr<Event> start = timed ? record_(*queue.stream) : nullptr;
    if (on_host && timed) start->wait();
    work(*queue.stream);
    queue.pending.push_back({operation.entry, operation.batch, std::move(start),
                             AsyncStream::of(*queue.stream)->record_checked_event()});
    if (on_host) retire_all(queue);
  }

  void finish() override {
    for (Queue& queue : queues_) {
      retire_all(queue);
      queue.stream->synchronize();
    }
  }

  void abandon() noexcept override {
    for (Queue& queue : queues_) {
      try {
        queue.stream->synchronize();
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the caller has the first.
      }
    }
  }

 private:
  struct Pending {
    const Entry* entry;
    std::int64_t batch;
    std::unique_ptr<Event> start;  ///< Null unless the operation is timed.
    std::unique_ptr<Event> end;
  };

  struct Queue {
    std::unique_ptr<Stream> stream;
    std::deque<Pending> pending;
    std::int64_t retired = 0;  ///< The earlier operations, which the host has seen done.
  };

  void retire_all(Queue& queue) { retire(queue, queue.retired + std::ssize(queue.pending)); }

  /// Blocks the host until the stream's first `count` operations are done.
  void retire(Queue& queue, std::int64_t count) {
    for (; queue.retired < count; ++queue.retired) {
      const Pending& first = queue.pending.front();
      try {
        first.end->wait();
      } catch (const Error& error) {
        throw error.within(schedule_.place_of(*first.entry, first.batch));
      }
      const auto us = [&](const Event& event) { return 1e6 * event.seconds_since(*origin_); };
      if (first.start)
        spans.push_back(
            schedule_.span_of(*first.entry, first.batch, us(*first.start), us(*first.end)));
      queue.pending.pop_front();
    }
  }

  decltype(OperatorTable::record_event) record_;
  std::vector<Queue> queues_;
  std::unique_ptr<Event> origin_;
};

}  // namespace

std::unique_ptr<Streams> make_gpu_streams(const Schedule& schedule, const Backend& backend,
                                          const StreamOptions& options) {
  return std::make_unique<GpuStreams>(schedule, backend, options);
}

}  // namespace embsim
