#include "core/base/threads.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <limits>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <system_error>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "core/base/text.h"
#include "embsim/error.h"

// An OpenMP region ends at a barrier that every thread of its team must reach, and the others spin
// there for milliseconds. If one thread has lost its core, each region thus lasts a time slice. How
// long they spin can be set only for a whole process, which embsim may share with PyTorch.
//
// So a loop here is an offer. Its owner opens it and starts on the tasks, and helpers join if they
// get a core in time. When no task is left to start, the owner waits only for those that joined.
// The helpers are OpenMP's threads as long as those reach the barrier promptly, since any others
// would compete with them while they spin after PyTorch's loops. Once the barrier has stalled,
// threads with no barrier help for a while instead. Those spin briefly, and then sleep.

namespace embsim {
namespace {

using Clock = std::chrono::steady_clock;
using Task = std::function<void(std::int64_t)>;

constexpr std::size_t kCacheLine = 64;

/// A count of events, for whose next one threads can wait.
class alignas(kCacheLine) Signal {
 public:
  std::uint32_t count() const { return count_; }

  void raise() {
    ++count_;
    if (sleepers_ > 0) futex(FUTEX_WAKE_PRIVATE, std::numeric_limits<int>::max());
  }

  /// Returns once the count is no longer `seen`.
  void wait(std::uint32_t seen) {
    // The spin spans the gap between the loops of one operator, or between calls from Python.
    constexpr std::chrono::microseconds kSpin{100};
    const auto sleep_from = Clock::now() + kSpin;
    while (count_ == seen) {
      if (Clock::now() < sleep_from) continue;
      ++sleepers_;
      futex(FUTEX_WAIT_PRIVATE, seen);
      --sleepers_;
    }
  }

 private:
  /// `std::atomic::wait` would yield first, which gives a busy process a whole time slice.
  void futex(int operation, std::uint32_t value) {
    syscall(SYS_futex, &count_, operation, value, nullptr, nullptr, 0);
  }

  std::atomic<std::uint32_t> count_ = 0;
  std::atomic<int> sleepers_ = 0;
};

/// The tasks of a loop, in stretches. A thread starts on its own stretch, and goes on to the
/// others.
class alignas(kCacheLine) Loop {
 public:
  void make_room(int stretches) { room_ = std::vector<Stretch>(stretches); }

  /// Whether the loop is between `open` and `finish`. Only its owner may ask.
  bool is_running() const { return task_ != nullptr; }

  void open(std::int64_t count, int stretches, const Task& task) {
    stretches = std::min(stretches, static_cast<int>(room_.size()));
    stretches_ = std::span(room_).first(stretches);
    for (int s = 0; s < stretches; ++s) {
      stretches_[s].next.store(count * s / stretches, std::memory_order_relaxed);
      stretches_[s].end = count * (s + 1) / stretches;
    }
    task_ = &task;
    state_ = kOpen;
  }

  /// Runs tasks until none is left to start, and then lets no more helpers join.
  void work(int member) {
    for (std::size_t s = 0; s < stretches_.size(); ++s) {
      Stretch& stretch = stretches_[(member + s) % stretches_.size()];
      for (std::int64_t i = stretch.next++; i < stretch.end; i = stretch.next++) run(i);
    }
    state_ &= ~kOpen;
  }

  /// Works on the loop if it is open, and says whether it was.
  bool help(int member) {
    for (int state = state_; (state & kOpen) != 0;) {
      if (!state_.compare_exchange_weak(state, state + kHelper)) continue;
      work(member);
      state_ -= kHelper;
      return true;
    }
    return false;
  }

  bool is_done() const { return state_ == 0; }

  /// Ends a loop that `is_done`, and throws the error of its first task that threw, if any.
  void finish() {
    task_ = nullptr;
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  static constexpr int kOpen = 1;
  static constexpr int kHelper = 2;

  struct alignas(kCacheLine) Stretch {
    std::atomic<std::int64_t> next = 0;
    std::int64_t end = 0;
  };

  void run(std::int64_t number) {
    try {
      (*task_)(number);
    } catch (...) {
      const std::lock_guard lock(failure_mutex_);
      if (failure_ && failed_task_ < number) return;
      failure_ = std::current_exception();
      failed_task_ = number;
    }
  }

  std::atomic<int> state_ = 0;  ///< `kOpen` if helpers may join, and `kHelper` for each at work.
  const Task* task_ = nullptr;
  std::vector<Stretch> room_;
  std::span<Stretch> stretches_;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
  std::int64_t failed_task_ = 0;
};

/// With `OMP_PROC_BIND`, OpenMP binds a program's first thread to one core, and a new thread would
/// inherit that. This frees the calling thread to run on all of OpenMP's cores.
void leave_inherited_core() {
#ifdef _OPENMP
  cpu_set_t cores{};
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> ids(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, ids.data());
    for (const int id : ids) CPU_SET(id, &cores);
  }
  if (CPU_COUNT(&cores) > 0) sched_setaffinity(0, sizeof(cores), &cores);
#endif
}

class Team;

/// The team whose loop this thread is in, if any, and the thread's number there.
thread_local Team* own_team = nullptr;
thread_local int own_number = 0;

/// The thread that starts loops, which is member 0, and its helpers.
class Team {
 public:
  explicit Team(int threads) : inner_(threads) {
    outer_.make_room(threads);
    for (Loop& loop : inner_) loop.make_room(threads);
  }
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team() {
    is_ending_ = true;
    for_helpers_.raise();
  }

  /// Runs a loop with threads that the team starts itself, or with whichever its outer loop has.
  void run(std::int64_t count, int stretches, const Task& task) {
    const bool is_outer = own_team == nullptr;
    Loop& loop = is_outer ? outer_ : inner_[own_number];
    if (loop.is_running()) {
      for (std::int64_t i = 0; i < count; ++i) task(i);
      return;
    }
    if (is_outer) start_helpers();
    loop.open(count, stretches, task);
    own_team = this;
    for_helpers_.raise();
    if (!is_outer) for_owners_.raise();
    loop.work(own_number);
    wait_for(loop);
    if (is_outer) own_team = nullptr;
    loop.finish();
  }

#ifdef _OPENMP
  /// Runs an outer loop with OpenMP's threads, and gives the time lost at their barrier.
  Clock::duration run_on_openmp(std::int64_t count, int stretches, const Task& task) {
    outer_.open(count, stretches, task);
    Clock::time_point done;
#pragma omp parallel num_threads(inner_.size())
    {
      own_team = this;
      own_number = omp_get_thread_num();
      help(outer_);
      wait_for(outer_);
      if (own_number == 0) done = Clock::now();
      own_team = nullptr;
      own_number = 0;
    }
    const Clock::duration stall = Clock::now() - done;
    outer_.finish();
    return stall;
  }
#endif

 private:
  void start_helpers() {
    try {
      while (helpers_.size() + 1 < inner_.size())
        helpers_.emplace_back(&Team::serve, this, static_cast<int>(helpers_.size()) + 1);
    } catch (const std::system_error&) {
      return;  // The system has no more threads, and a loop needs none of its helpers.
    }
  }

  void serve(int member) {
    leave_inherited_core();
    own_team = this;
    own_number = member;
    for (auto seen = for_helpers_.count(); !is_ending_; seen = for_helpers_.count()) {
      if (!help(outer_) && !help_inner_loops()) for_helpers_.wait(seen);
    }
  }

  void wait_for(const Loop& loop) {
    for (auto seen = for_owners_.count(); !loop.is_done(); seen = for_owners_.count()) {
      // The owner of an inner loop is in the middle of a task, and so takes on no other.
      if (&loop != &outer_ || !help_inner_loops()) for_owners_.wait(seen);
    }
  }

  bool help(Loop& loop) {
    if (!loop.help(own_number)) return false;
    for_owners_.raise();
    return true;
  }

  bool help_inner_loops() {
    return std::ranges::any_of(inner_, [this](Loop& loop) { return help(loop); });
  }

  Signal for_helpers_;  ///< A loop has opened, or the team is ending.
  Signal for_owners_;   ///< A helper has left a loop, or an inner loop has opened.
  Loop outer_;
  std::vector<Loop> inner_;  ///< For each member, the loop that one of its tasks runs.
  std::atomic<bool> is_ending_ = false;
  std::vector<std::jthread> helpers_;
};

/// Says when to avoid OpenMP's barrier. A stall now and then is noise, and earns a short pause. The
/// pause grows while each return to OpenMP soon stalls again.
class Backoff {
 public:
  bool is_pausing() const { return Clock::now() < until_; }
  void pause_for_ever() { until_ = Clock::time_point::max(); }

  void record(Clock::duration stall) {
    using namespace std::chrono_literals;
    if (stall < 500us) return;
    const Clock::time_point now = Clock::now();
    pause_ = now < until_ + 50ms ? std::min<Clock::duration>(4 * pause_, 1s) : 4ms;
    until_ = now + pause_;
  }

 private:
  Clock::time_point until_{};
  Clock::duration pause_{};
};

/// The two teams of one size that a thread chooses between.
struct Teams {
  explicit Teams(int threads) : of_openmp(threads), own(threads) {}

  Team of_openmp;
  Team own;
};

// These are not a function's own, since a thread may fork without having run a loop.
thread_local std::map<int, std::unique_ptr<Teams>> by_size;
thread_local Backoff backoff;

void run_loop(std::int64_t count, int threads, int stretches, const Task& task) {
  if (own_team != nullptr) return own_team->run(count, stretches, task);
  // A forked child has none of its parent's helpers, so it must not wait for them.
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] {
    for (auto& [size, teams] : by_size) std::ignore = teams.release();
    backoff.pause_for_ever();
  });
  std::unique_ptr<Teams>& teams = by_size[threads];
  if (!teams) teams = std::make_unique<Teams>(threads);
#ifdef _OPENMP
  if (!backoff.is_pausing())
    return backoff.record(teams->of_openmp.run_on_openmp(count, stretches, task));
#endif
  teams->own.run(count, stretches, task);
}

}  // namespace

int thread_count(int wanted) {
  constexpr int kMaxThreads = 1024;
  if (wanted < 0 || wanted > kMaxThreads) {
    throw Error("threads", fmt::format("{} is outside [0, {}]", wanted, kMaxThreads),
                "0 gives one thread a core");
  }
#ifdef _OPENMP
  return wanted == 0 ? omp_get_max_threads() : wanted;
#else
  return std::max(wanted, 1);
#endif
}

void run_tasks(std::int64_t count, int threads, const Task& task) {
  if (threads > 1 && count > 1) return run_loop(count, threads, /*stretches=*/1, task);
  for (std::int64_t i = 0; i < count; ++i) task(i);
}

void run_ranges(std::int64_t count, std::int64_t grain, int threads,
                const std::function<void(std::int64_t, std::int64_t)>& body) {
  if (threads <= 1 || count <= grain) return body(0, count);
  const auto range = [&](std::int64_t r) { body(r * grain, std::min(count, (r + 1) * grain)); };
  run_loop((count + grain - 1) / grain, threads, /*stretches=*/threads, std::cref(range));
}

}  // namespace embsim
