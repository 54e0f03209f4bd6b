#include "core/base/threads.h"

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <future>
#include <stdexcept>
#include <thread>

#include "embsim/replay.h"
#include "embsim/trace_generate.h"
#include "tests/support/support.h"

// `./run test --long` runs those tagged [threads] under ThreadSanitizer too.

namespace embsim::test {
namespace {

/// Waits for a condition, and says whether it came about within some seconds.
template <class Condition>
bool comes_about(const Condition& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  while (!condition() && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  return condition();
}

/// Runs two tasks that wait for each other, and gives the thread that helped the caller, if any.
std::optional<pthread_t> helper_of_a_loop() {
  const pthread_t caller = pthread_self();
  std::optional<pthread_t> helper;
  std::atomic<int> begun = 0;
  run_tasks(2, 2, [&](std::int64_t) {
    ++begun;
    if (comes_about([&] { return begun == 2; }) && pthread_self() != caller)
      helper = pthread_self();
  });
  return helper;
}

TEST_CASE("loops within loops visit everything once", "[threads]") {
  const int threads = GENERATE(1, 2, 5);
  constexpr std::int64_t kTasks = 7;
  constexpr int kRounds = 200;
  const std::int64_t count = GENERATE(0, 1, 100);
  std::vector<int> visits(kTasks * count);
  for (int round = 0; round < kRounds; ++round) {
    run_tasks(kTasks, threads, [&](std::int64_t task) {
      run_ranges(count, 3, threads, [&](std::int64_t first, std::int64_t last) {
        run_tasks(last - first, threads,
                  [&](std::int64_t i) { ++visits[task * count + first + i]; });
      });
    });
  }
  CHECK(std::ranges::count(visits, kRounds) == std::ssize(visits));
}

TEST_CASE("a loop throws the error of its first task that fails", "[threads]") {
  const auto fail_from_40 = [](std::int64_t first, std::int64_t last) {
    if (last > 40) throw std::runtime_error(std::to_string(std::max<std::int64_t>(first, 40)));
  };
  for (int round = 0; round < 50; ++round)
    CHECK_THROWS_WITH(run_ranges(100, 1, 3, fail_from_40), "40");
}

TEST_CASE("a thread that has run out of tasks helps with another task's loop", "[threads]") {
  const std::int64_t long_task = GENERATE(0, 1);
  bool was_helped = false;
  run_tasks(2, 2, [&](std::int64_t task) {
    if (task == long_task) was_helped = helper_of_a_loop().has_value();
  });
  CHECK(was_helped);
}

TEST_CASE("loops soon stop waiting for a thread that is not running", "[loops]") {
  static std::atomic<int> begun = 0;
  static std::atomic<int> ended = 0;
  const auto before = std::signal(SIGUSR1, [](int) {
    ++begun;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    ++ended;
  });
  bool has_gone_ahead = false;
  for (int round = 1; round <= 100 && !has_gone_ahead; ++round) {
    const std::optional<pthread_t> helper = helper_of_a_loop();
    REQUIRE(helper);
    pthread_kill(helper.value_or(pthread_self()), SIGUSR1);
    REQUIRE(comes_about([&] { return begun == round; }));
    std::atomic<std::int64_t> done = 0;
    run_ranges(1000, 10, 2, [&](std::int64_t first, std::int64_t last) { done += last - first; });
    has_gone_ahead = ended < round;
    CHECK(done == 1000);
    REQUIRE(comes_about([&] { return ended == round; }));
  }
  CHECK(has_gone_ahead);
  std::signal(SIGUSR1, before);
}

TEST_CASE("a forked child runs loops on threads of its own", "[loops]") {
  REQUIRE(helper_of_a_loop());
  const pid_t child = fork();
  if (child == 0) _exit(helper_of_a_loop() ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
}

TEST_CASE("host threads, each with a stream of its own, get the answer of one", "[threads]") {
  const Scratch scratch;
  generate_trace({.tables = 2, .rows = 500, .batch_size = 16, .batches = 6}, scratch / "t.h5");
  const std::string backend = EACH_BACKEND();
  const auto replay_once = [&] {
    TraceReader trace(scratch / "t.h5");
    return replay(trace, {.load_factors = {0.2}, .backend = backend}).results.at(0).uvm_cache_stats;
  };

  std::vector<decltype(std::async(replay_once))> threads;
  threads.reserve(4);
  for (int t = 0; t < 4; ++t) threads.push_back(std::async(std::launch::async, replay_once));
  const auto expected = replay_once();
  for (auto& thread : threads) CHECK(thread.get() == expected);
}

}  // namespace
}  // namespace embsim::test
