#pragma once

#include <algorithm>
#include <map>

#include "sim/profile/recording.h"

// A PyTorch profile is replayed in three steps. Each rank's `Recording` is turned into a `Program`,
// which has durations and waits but no clock. The ranks' collectives are matched with each other.
// The programs then run in one `TaskGraph`, with any kernels made faster or slower.

namespace embsim {

/// One rank's profile as what it did, with no time on any clock: durations, order and waits. A
/// replay sees only this.
struct Program {
  static constexpr int kNoCall = -1;

  /// Something on a stream.
  struct Item {
    double us = 0;
    std::int64_t stream = 0;
    /// The number of the recording's work, or -1 for a wait or a hole in a CUDA graph.
    int work = -1;
    std::vector<int> awaits{};  ///< The earlier items that must end first.
    /// The number of the recording's call that enqueued the item, unless that was before the
    /// profile.
    int call = kNoCall;
  };

  /// What the host does next, after `host_us` of its own.
  struct Action {
    double host_us = 0;
    int items = 0;              ///< How many items are enqueued once the action is done.
    std::vector<int> awaits{};  ///< The items for which the host then blocks.
    bool starts_step = false;
    double recorded_at = 0;  ///< When `host_us` ended in the recording. A replay does not use it.
  };

  std::vector<Item> items{};  ///< All items, in the order that they were enqueued.
  /// The first action enqueues the items from before the profile, and the last ends the last step.
  std::vector<Action> actions{};
  /// For each of the recording's work, the step that launched it, or -1 if that was before them
  /// all.
  std::vector<int> steps{};
  std::vector<bool> blocks_host{};  ///< For each of the recording's calls, whether the host waits.
  double dispatch_gap_us = 0;
  std::vector<std::string> missing{};  ///< What shows that the profile is incomplete.
};

/// Only this function reads the recorded times of GPU work and blocking calls: to infer what each
/// wait awaits, to fit the dispatch gap, and to size the holes in CUDA graphs.
Program infer_program(const Recording& recording);

/// When one rank's steps and work ran, in a recording or a replay, on a clock that all ranks share.
struct RankTimes {
  /// When both the rank's host and its GPU have finished.
  double end() const;

  std::vector<double> step_starts{};
  double host_end = 0;
  std::vector<std::pair<double, double>> work{};  ///< Start and end, in the recording's order.
  /// In a replay: each item's time on the critical path of all ranks, with the gap before the item.
  std::vector<double> critical_us{};
  std::vector<bool> critical_actions{};  ///< Whether each action's host time is on that path.
};

/// One rank of a profile.
struct ProfiledRank {
  RankTimes recorded() const;

  Recording recording;
  Program program;
  double start_us = 0;  ///< The first step's start after the earliest rank's, on aligned clocks.
  /// For each work, its number among the `Profile::meetings`, or -1 if no other rank shares it.
  std::vector<int> meetings{};
};

/// A collective that several ranks share. Any other collective keeps its recorded time.
struct Meeting {
  std::map<int, int> work_by_rank{};
  double transfer_us = 0;  ///< The least time that a rank spent in it, which is the last to arrive.
};

struct Profile {
  bool has_all_ranks() const {
    return std::ssize(ranks) >= ranks.front().recording.world_size.value_or(2);
  }

  std::vector<ProfiledRank> ranks{};
  std::vector<Meeting> meetings{};
  std::int64_t unmatched = 0;  ///< Launched collectives that their group's other ranks do not show.
};

/// Finds which ranks' collectives are the same one, and by those aligns the ranks' clocks.
void match_collectives(Profile& profile);

/// Reads a file for each rank, or a folder of them.
Profile read_profile(const std::vector<std::filesystem::path>& paths, int threads);

/// `factors` multiplies the time of each rank's work, by its name.
std::vector<RankTimes> replay_profile(const Profile& profile,
                                      const std::vector<std::vector<double>>& factors);

/// The upper of the middle values. There must be at least one.
inline double median_of(std::vector<double> values) {
  std::ranges::nth_element(values, values.begin() + std::ssize(values) / 2);
  return values[values.size() / 2];
}

}  // namespace embsim
