#pragma once

#include "sim/profile/attribution.h"

namespace embsim {

/// Whether another sharding plan would change the stage's time on the GPU.
constexpr bool depends_on_plan(Role stage) {
  using enum Role;
  return serves_lookups(stage) || stage == exchange_gradients || stage == all_reduce ||
         stage == update;
}

/// What a profile shows of the training job that it was taken from.
struct ProfiledJob {
  /// Whether the profile has work of that stage on the GPU.
  bool shows(Role stage) const { return stages.contains(stage) && stages.at(stage).gpu_us > 0; }
  /// Whether the job has collectives, in which it waits for ranks whose profiles are not given.
  bool lacks_ranks() const {
    return !profile.has_all_ranks() &&
           std::ranges::count(profile.ranks.front().recording.work,
                              Recording::Work::Kind::collective, &Recording::Work::kind) > 0;
  }

  Profile profile;
  /// A step in the steady state. Each rank's steps count from when its GPU has finished the work
  /// from before them. Of several ranks the shortest holds, as the others waited for it to start.
  double step_us = 0;
  /// Where a stage depends on the plan, its GPU's time is the mean over the ranks. Any other is
  /// that of the rank with the slowest dense model. The host's times are those of the busiest host.
  MeasuredStages stages{};
  std::string schedule{};  ///< The built-in schedule that the profile looks most like.
  bool pipeline_postproc = false;
  /// The steps for each run of the dense optimizer. The stages that share its period have the times
  /// of one run, and not of a mean step.
  int accumulate = 1;
  bool overlaps_all_reduce = true;  ///< Whether the all-reduce runs beside backward.
  /// Whether the lookups' ids may come from the postproc. They do not if they were distributed
  /// ahead while the postproc ran in forward.
  bool postproc_feeds_lookups = true;
  std::vector<std::string> postproc_ranges{};  ///< The ranges that were moved into `postproc`.
};

/// `postproc_range`, unless it is empty, names ranges as for `move_to_postproc`.
ProfiledJob profiled_job(Profile profile, const std::string& postproc_range);

}  // namespace embsim
