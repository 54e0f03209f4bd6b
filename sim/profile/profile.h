#pragma once

#include <vector>

#include "sim/profile/program.h"

namespace embsim {

/// When one rank's steps and work ran, in a recording or a replay, on a clock that all ranks share.
struct RankTimes {
  /// When both its host and its GPU have finished.
  double end() const;

  std::vector<double> step_starts{};
  double host_end = 0;
  std::vector<std::pair<double, double>> work{};  ///< As in the recording.
};

/// One rank of a profile.
struct ProfiledRank {
  RankTimes recorded() const;

  Recording recording;
  Program program;
  double start_us = 0;             ///< Of its first step, after the earliest rank's.
  std::vector<int> collectives{};  ///< Its work of that kind, in the order of the launches.
};

struct Profile {
  std::vector<ProfiledRank> ranks{};
  /// By collective, the least time that a rank spent in it, which is that of the last to arrive.
  /// Empty if they cannot be matched, and then each keeps its recorded time.
  std::vector<double> transfer_us{};
};

/// A file for each rank.
Profile read_profile(const std::vector<std::filesystem::path>& files, int threads);

/// `factors` multiplies the time of each rank's work, by its name.
std::vector<RankTimes> replay_profile(const Profile& profile,
                                      const std::vector<std::vector<double>>& factors);

}  // namespace embsim
