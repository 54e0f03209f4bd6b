#pragma once

#include <vector>

#include "embsim/hazard.h"
#include "runtime/pipeline/schedule.h"

namespace embsim {

template <>
inline constexpr auto kNames<Hazard::Kind> =
    std::to_array<std::string_view>({"unordered", "stale_read", "deadlock"});

/// The hazards of the fill, the steady state and the drain, on both sides of `start_batch`. A pair
/// of stages is given once for each kind, at its least distance.
std::vector<Hazard> find_hazards(const Schedule& schedule);

/// Throws unless the schedule intends all its hazards.
void require_safe(const Schedule& schedule);

}  // namespace embsim
