#include <deque>

#include "core/ops/operator_table.h"
#include "runtime/pipeline/streams.h"

namespace embsim {
namespace {

/// A GPU's streams, ordered by events. The host's work has a stream too, for which the host waits
/// at once.
class GpuStreams final : public Streams {
 public:
  GpuStreams(const Schedule& schedule, const Backend& backend, const StreamOptions& options)
      : Streams(schedule),
        record_(backend.operators().record_event),
        queues_(schedule.stream_names.size()) {
    for (Queue& queue : queues_) queue.stream = backend.make_stream(options);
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
    queue.pending.push_back(
        {operation.entry, operation.batch, std::move(start), record_(*queue.stream)});
    if (on_host) finish(queue);
  }

  void finish() override {
    for (Queue& queue : queues_) finish(queue);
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

  void finish(Queue& queue) {
    queue.stream->synchronize();
    retire(queue, queue.retired + std::ssize(queue.pending));
  }

  /// Blocks the host until the stream's first `count` operations are done.
  void retire(Queue& queue, std::int64_t count) {
    for (; queue.retired < count; ++queue.retired) {
      const Pending& first = queue.pending.front();
      first.end->wait();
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
