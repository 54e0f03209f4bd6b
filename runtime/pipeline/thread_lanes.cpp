#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "runtime/pipeline/lanes.h"

namespace embsim {
namespace {

class ThreadLanes final : public Lanes {
 public:
  ThreadLanes(const Backend& backend, const StreamOptions& options, int lanes) : lanes_(lanes) {
    for (Lane& lane : lanes_) lane.stream = backend.make_stream(options);
  }
  ~ThreadLanes() override { abandon(); }

  void enqueue(const Operation& operation, bool timed, Work work) override {
    Lock lock(mutex_);
    Lane& lane = lanes_[operation.done.lane];
    lane.queue.push_back({operation, timed, std::move(work)});
    if (operation.done.lane == kHostLane) {
      run_next(lane, lock);
    } else if (!lane.thread.joinable()) {
      lane.thread = std::thread([this, &lane] {
        Lock own(mutex_);
        while (!stopped_) run_next(lane, own);
      });
    } else if (is_ready(lane)) {
      lane.wake.notify_one();
    }
    if (failure_) std::rethrow_exception(failure_);
  }

  void finish() override {
    Lock lock(mutex_);
    idle_.wait(lock, [&] { return stopped_ || is_idle(); });
    if (failure_) std::rethrow_exception(failure_);
  }

  void abandon() noexcept override {
    {
      const Lock lock(mutex_);
      stopped_ = true;
      wake_whom_it_concerns();
    }
    for (Lane& lane : lanes_) {
      if (lane.thread.joinable()) lane.thread.join();
    }
  }

  const std::vector<Timing>& timings() const override { return timings_; }

 private:
  using Lock = std::unique_lock<std::mutex>;
  using Clock = std::chrono::steady_clock;

  struct Task {
    Operation operation;
    bool timed;
    Work work;
  };

  struct Lane {
    std::unique_ptr<Stream> stream;
    std::deque<Task> queue;  ///< The first may be running.
    std::int64_t done = 0;
    std::condition_variable wake;
    std::thread thread;
  };

  bool is_idle() const {
    return std::ranges::all_of(lanes_, [](const Lane& lane) { return lane.queue.empty(); });
  }

  bool is_ready(const Lane& lane) const {
    const auto is_reached = [&](const Mark& mark) { return lanes_[mark.lane].done >= mark.count; };
    return stopped_ || (!lane.queue.empty() &&
                        std::ranges::all_of(lane.queue.front().operation.awaits, is_reached));
  }

  void wake_whom_it_concerns() {
    for (Lane& lane : lanes_) {
      if (is_ready(lane)) lane.wake.notify_one();
    }
    if (stopped_ || is_idle()) idle_.notify_one();
  }

  double now_us() const {
    return std::chrono::duration<double, std::micro>(Clock::now() - origin_).count();
  }

  void run_next(Lane& lane, Lock& lock) {
    lane.wake.wait(lock, [&] { return is_ready(lane); });
    if (stopped_) return;
    const Task& task = lane.queue.front();
    std::exception_ptr failure;
    lock.unlock();
    const double start = now_us();
    try {
      task.work(*lane.stream);
    } catch (...) {
      failure = std::current_exception();
    }
    const double end = now_us();
    lock.lock();

    if (task.timed) timings_.push_back({task.operation.entry, task.operation.batch, start, end});
    if (failure && !std::exchange(stopped_, true)) failure_ = failure;
    lane.queue.pop_front();
    ++lane.done;
    wake_whom_it_concerns();
  }

  const Clock::time_point origin_ = Clock::now();
  std::mutex mutex_;
  std::condition_variable idle_;
  std::vector<Lane> lanes_;
  std::vector<Timing> timings_;
  std::exception_ptr failure_;
  bool stopped_ = false;
};

}  // namespace

std::unique_ptr<Lanes> make_thread_lanes(const Backend& backend, const StreamOptions& options,
                                         int lanes) {
  return std::make_unique<ThreadLanes>(backend, options, lanes);
}

}  // namespace embsim
