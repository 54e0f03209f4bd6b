#pragma once

#include <span>

#include "sim/profile/attribution.h"

namespace embsim {

/// Moves the kernels and the host's time of some annotations into the stage `postproc`, in each
/// rank's attribution, and returns their names. `pattern` is a whole name, or else a part of names,
/// or else a regular expression. It throws if nothing matches, or if a match cannot run ahead.
std::vector<std::string> move_to_postproc(const std::string& pattern, const Profile& profile,
                                          std::span<Attribution> attributions);

}  // namespace embsim
