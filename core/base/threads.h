#pragma once

#include <algorithm>
#include <cstdint>
#include <exception>
#include <vector>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "core/base/text.h"
#include "embsim/error.h"

// Whoever includes this links OpenMP, if the build has it.

namespace embsim {

/// Checks a number of threads, and turns 0 into one a core.
inline int thread_count(int wanted) {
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

/// Calls `task(0)` to `task(count - 1)`, each on whichever thread is free. If some throw, the first
/// of them by number is thrown from here, so an error does not depend on timing.
template <class Task>
void run_tasks(std::int64_t count, int threads, const Task& task) {
  if (threads == 1 || count == 1) {
    for (std::int64_t i = 0; i < count; ++i) task(i);
    return;
  }
  std::vector<std::exception_ptr> failures(count);
#pragma omp parallel for schedule(dynamic) num_threads(threads)
  for (std::int64_t i = 0; i < count; ++i) {
    try {
      task(i);
    } catch (...) {
      failures[i] = std::current_exception();
    }
  }
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace embsim
