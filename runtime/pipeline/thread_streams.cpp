#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "runtime/pipeline/streams.h"

namespace embsim {
namespace {

class ThreadStreams final : public Streams {
 public:
  ThreadStreams(const Schedule& schedule, const Backend& backend, const StreamOptions& options)
      : Streams(schedule), queues_(schedule.stream_names.size()) {
    for (Queue& queue : queues_) queue.stream = backend.make_stream(options);
  }
  ~ThreadStreams() override { abandon(); }

  void enqueue(const Operation& operation, bool timed, Work work) override {
    Lock lock(mutex_);
    Queue& queue = queues_[operation.done.stream_id];
    queue.tasks.push_back({operation, timed, std::move(work)});
    if (operation.done.stream_id == kHostStream) {
      run_next(queue, lock);
    } else if (!queue.thread.joinable()) {
      queue.thread = std::thread([this, &queue] {
        Lock own(mutex_);
        while (!stopped_) run_next(queue, own);
      });
    } else if (is_ready(queue)) {
      queue.wake.notify_one();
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
    for (Queue& queue : queues_) {
      if (queue.thread.joinable()) queue.thread.join();
    }
  }

 private:
  using Lock = std::unique_lock<std::mutex>;
  using Clock = std::chrono::steady_clock;

  struct Task {
    Operation operation;
    bool timed;
    Work work;
  };

  struct Queue {
    std::unique_ptr<Stream> stream;
    std::deque<Task> tasks;  ///< The first may be running.
    std::int64_t done = 0;
    std::condition_variable wake;
    std::thread thread;
  };

  bool is_idle() const {
    return std::ranges::all_of(queues_, [](const Queue& queue) { return queue.tasks.empty(); });
  }

  bool is_ready(const Queue& queue) const {
    const auto is_reached = [&](const Mark& mark) {
      return queues_[mark.stream_id].done >= mark.count;
    };
    return stopped_ || (!queue.tasks.empty() &&
                        std::ranges::all_of(queue.tasks.front().operation.awaits, is_reached));
  }

  void wake_whom_it_concerns() {
    for (Queue& queue : queues_) {
      if (is_ready(queue)) queue.wake.notify_one();
    }
    if (stopped_ || is_idle()) idle_.notify_one();
  }

  double now_us() const {
    return std::chrono::duration<double, std::micro>(Clock::now() - origin_).count();
  }

  void run_next(Queue& queue, Lock& lock) {
    queue.wake.wait(lock, [&] { return is_ready(queue); });
    if (stopped_) return;
    const Task& task = queue.tasks.front();
    std::exception_ptr failure;
    lock.unlock();
    const double start = now_us();
    try {
      task.work(*queue.stream);
    } catch (...) {
      failure = std::current_exception();
    }
    const double end = now_us();
    lock.lock();

    if (task.timed)
      spans.push_back(schedule_.span_of(*task.operation.entry, task.operation.batch, start, end));
    if (failure && !std::exchange(stopped_, true)) failure_ = failure;
    queue.tasks.pop_front();
    ++queue.done;
    wake_whom_it_concerns();
  }

  const Clock::time_point origin_ = Clock::now();
  std::mutex mutex_;
  std::condition_variable idle_;
  std::vector<Queue> queues_;
  std::exception_ptr failure_;
  bool stopped_ = false;
};

}  // namespace

std::unique_ptr<Streams> make_thread_streams(const Schedule& schedule, const Backend& backend,
                                             const StreamOptions& options) {
  return std::make_unique<ThreadStreams>(schedule, backend, options);
}

}  // namespace embsim
