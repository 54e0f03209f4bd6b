#pragma once

#include <string>

#include "embsim/policy.h"

namespace embsim {

/// A cache's policy as a job's options name it.
struct PolicyChoice {
  std::string name = "fbgemm-lru";
  std::string admission = "none";
  int admit_count = 2;
  Turn turn = Turn::lookup;  ///< A policy that works by batch ignores this.
  const Plugins* plugins = nullptr;
};

}  // namespace embsim
