#pragma once

#include <map>

#include "sim/profile/profile.h"
#include "sim/profile/stage_names.h"

namespace embsim {

/// Says where in a step all of one rank's GPU work and all of its host's time belong.
struct Attribution {
  static constexpr int kNoRange = -1;

  struct Site {
    Role stage = kOtherStage;
    int range = kNoRange;  ///< The innermost of the recording's ranges that is open.
  };

  /// A stretch of the host's recorded time.
  struct HostSpan {
    Site site;
    double start, end;
    bool waits;  ///< Whether the host only waits for the GPU.
  };

  std::vector<Site> items{};     ///< Where each item of the program was launched.
  std::vector<HostSpan> host{};  ///< The whole of the steps, in order.
  std::vector<int> parents{};    ///< For each range, the one that holds it.
  std::int64_t compute_stream = 0;
};

Attribution attribute(const ProfiledRank& rank);

/// A stage's times in a mean step, as one rank recorded them.
struct MeasuredStage {
  double gpu_us = 0;      ///< With the gaps between kernels, and without `waiting_us`.
  double waiting_us = 0;  ///< The part of the collectives' time spent waiting for other ranks.
  double host_us = 0;     ///< Without `blocked_us`.
  double blocked_us = 0;  ///< The host's time in waiting for the GPU.
  double calls = 0;       ///< The kernels, copies and collectives.
  /// The time of the work on other streams, less that of the work on the compute stream.
  double off_compute_lead_us = 0;
};
using MeasuredStages = std::map<Role, MeasuredStage>;

/// Sums up the work that the steps launched. A collective's transfer is the shortest time that any
/// rank spent in it. Unless the profile has every rank, it is also the shortest in any step.
MeasuredStages measure_stages(const Profile& profile, const ProfiledRank& rank,
                              const Attribution& attribution);

}  // namespace embsim
