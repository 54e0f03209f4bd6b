#include <deque>

#include "core/ops/operator_table.h"
#include "runtime/pipeline/lanes.h"

namespace embsim {
namespace {

/// The host's lane has a stream too, for which the host waits at once.
class GpuLanes final : public Lanes {
 public:
  GpuLanes(const Backend& backend, const StreamOptions& options, int lanes)
      : record_(backend.operators().record_event), lanes_(lanes) {
    for (Lane& lane : lanes_) lane.stream = backend.make_stream(options);
    origin_ = record_(*lanes_[kHostLane].stream);
    origin_->wait();
  }
  ~GpuLanes() override { abandon(); }

  void enqueue(const Operation& operation, bool timed, Work work) override {
    const bool on_host = operation.done.lane == kHostLane;
    Lane& lane = lanes_[operation.done.lane];
    for (const Mark& mark : operation.awaits) {
      Lane& other = lanes_[mark.lane];
      if (on_host) {
        retire(other, mark.count);
      } else if (mark.count > other.retired) {
        other.pending[mark.count - other.retired - 1].end->hold_back(*lane.stream);
      }
    }
    std::unique_ptr<Event> start = timed ? record_(*lane.stream) : nullptr;
    if (on_host && timed) start->wait();
    work(*lane.stream);
    lane.pending.push_back(
        {operation.entry, operation.batch, std::move(start), record_(*lane.stream)});
    if (on_host) finish(lane);
  }

  void finish() override {
    for (Lane& lane : lanes_) finish(lane);
  }

  void abandon() noexcept override {
    for (Lane& lane : lanes_) {
      try {
        lane.stream->synchronize();
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the caller has the first.
      }
    }
  }

  const std::vector<Timing>& timings() const override { return timings_; }

 private:
  struct Pending {
    const Entry* entry;
    std::int64_t batch;
    std::unique_ptr<Event> start;  ///< If it is timed.
    std::unique_ptr<Event> end;
  };

  struct Lane {
    std::unique_ptr<Stream> stream;
    std::deque<Pending> pending;
    std::int64_t retired = 0;  ///< The operations before those, which the host has seen done.
  };

  void finish(Lane& lane) {
    lane.stream->synchronize();
    retire(lane, lane.retired + std::ssize(lane.pending));
  }

  /// Blocks the host until the lane's first `count` operations are done.
  void retire(Lane& lane, std::int64_t count) {
    for (; lane.retired < count; ++lane.retired) {
      const Pending& first = lane.pending.front();
      first.end->wait();
      if (first.start) {
        timings_.push_back({first.entry, first.batch, 1e6 * first.start->seconds_since(*origin_),
                            1e6 * first.end->seconds_since(*origin_)});
      }
      lane.pending.pop_front();
    }
  }

  decltype(OperatorTable::record_event) record_;
  std::vector<Lane> lanes_;
  std::unique_ptr<Event> origin_;
  std::vector<Timing> timings_;
};

}  // namespace

std::unique_ptr<Lanes> make_gpu_lanes(const Backend& backend, const StreamOptions& options,
                                      int lanes) {
  return std::make_unique<GpuLanes>(backend, options, lanes);
}

}  // namespace embsim
