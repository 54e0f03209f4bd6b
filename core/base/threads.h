#pragma once

#include <cstdint>
#include <functional>

// Parallel loops that keep their pace when other programs hold some of the cores. They run on
// OpenMP's threads, unless its barrier has lately had to wait for one that was not running.

namespace embsim {

/// Checks a number of threads, and turns 0 into OpenMP's default, which is one a core.
int thread_count(int wanted);

/// Calls `task(0)` to `task(count - 1)`, each on whichever thread is free. If some throw, the first
/// of them by number is thrown from here, so an error does not depend on timing. A task may run a
/// loop of its own, which threads that have run out of tasks then help with.
void run_tasks(std::int64_t count, int threads, const std::function<void(std::int64_t)>& task);

/// Calls `body(first, last)` for ranges that cover 0 to `count`. Several threads take ranges of
/// `grain`, and each begins with the same stretch of them in every call, which its core may still
/// have in cache. A single thread takes all as one range. Errors are as in `run_tasks`.
void run_ranges(std::int64_t count, std::int64_t grain, int threads,
                const std::function<void(std::int64_t, std::int64_t)>& body);

}  // namespace embsim
