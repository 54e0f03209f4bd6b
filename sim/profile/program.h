#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "sim/profile/recording.h"

namespace embsim {

/// One rank's profile as what it did, with no time on any clock: durations, order and waits. A
/// replay sees only this.
struct Program {
  /// Something on a stream.
  struct Item {
    double us = 0;
    int stream = 0;  ///< From 0.
    /// The number of the recording's work, or -1 for a wait or a hole in a CUDA graph.
    int work = -1;
    std::vector<int> awaits{};  ///< Earlier items.
  };

  /// What the host does next, after `host_us` of its own.
  struct Action {
    double host_us = 0;
    int items = 0;              ///< How many items are enqueued once the action is done.
    std::vector<int> awaits{};  ///< The items for which the host then blocks.
    bool starts_step = false;
  };

  std::vector<Item> items{};  ///< In the order that they were enqueued.
  /// The first action enqueues the items from before the profile, and the last ends the last step.
  std::vector<Action> actions{};
  int streams = 0;
  double dispatch_gap_us = 0;
  std::vector<std::string> missing{};  ///< What shows that the profile is incomplete.
};

/// This alone reads the recorded times of GPU work and blocking calls: to infer what each wait
/// awaits, to fit the dispatch gap, and to size the holes in CUDA graphs.
Program infer_program(const Recording& recording);

}  // namespace embsim
