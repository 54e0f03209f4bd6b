#pragma once

#include <array>
#include <cstdint>

namespace embsim {

/// What one stage takes for one batch on one rank.
struct StageCost {
  /// Each rank has these.
  enum Resource : std::uint8_t { gpu, link_to_gpu, link_to_host, copy_engine, fabric, kResources };

  double us = 0;                            ///< When nothing else runs.
  double launch_us = 0;                     ///< Of the host's time.
  std::array<double, kResources> shares{};  ///< Of each resource, while it runs.
  double bytes = 0;  ///< What it leaves on the GPU until its batch is trained.
};

}  // namespace embsim
