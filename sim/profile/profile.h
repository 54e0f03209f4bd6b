#pragma once

#include <vector>

#include "sim/profile/program.h"

namespace embsim {

/// When one rank's steps and work ran, in a recording or a replay, on a clock that all ranks share.
struct RankTimes {
  /// When both the rank's host and its GPU have finished.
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
  double start_us = 0;  ///< Of its first step, after the earliest rank's, with the clocks aligned.
  /// By work: the step that launched it, or -1 if that was before the profile.
  std::vector<int> steps{};
  /// By work: its number among the profile's `transfer_us`, or -1 if it meets no other rank's.
  std::vector<int> meetings{};
};

struct Profile {
  std::vector<ProfiledRank> ranks{};
  /// By collective that several ranks share: the least time that one of them spent in it, which is
  /// that of the last to arrive. Any other collective keeps its recorded time.
  std::vector<double> transfer_us{};
  std::int64_t unmatched = 0;  ///< Launched collectives that their group's other ranks do not show.
};

/// Finds which ranks' collectives are the same one, and by those aligns the ranks' clocks.
void match_collectives(Profile& profile);

/// Reads a file for each rank, or a folder of them.
Profile read_profile(const std::vector<std::filesystem::path>& paths, int threads);

/// `factors` multiplies the time of each rank's work, by its name.
std::vector<RankTimes> replay_profile(const Profile& profile,
                                      const std::vector<std::vector<double>>& factors);

struct DenseTime {
  double forward_us = 0;
  double backward_us = 0;
  double optimizer_us = 0;
};

/// The dense model's time in a mean step of the slowest rank: the kernels on the busiest stream
/// that are not FBGEMM's or CUB's. Backward's are those that autograd's thread launched.
DenseTime dense_time_of(const Profile& profile);

}  // namespace embsim
