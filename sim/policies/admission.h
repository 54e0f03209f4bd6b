#pragma once

#include <array>
#include <string>
#include <string_view>

#include "embsim/policy.h"

namespace embsim {

inline constexpr auto kAdmissionNames =
    std::to_array<std::string_view>({"none", "tinylfu", "count"});

/// The rule of that name, built in or among the plugins. The factory of "none" is empty.
Plugins::Factory<AdmissionRule> find_admission_rule(const std::string& name, int admit_count,
                                                    const Plugins& plugins);

}  // namespace embsim
