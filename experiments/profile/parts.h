#pragma once

#include "embsim/profile.h"
#include "sim/profile/profile.h"

namespace embsim {

/// Fills the result's `stages`, `kernels` and `ranges`. `replayed` has each rank's unscaled replay.
void list_parts(const Profile& profile, const std::vector<RankTimes>& replayed,
                ProfileResult& result);

}  // namespace embsim
