#pragma once

#include "gpu/kernels/threads.h"

namespace embsim::EMBSIM_GPU {

/// A warp as the team that works on one row in core/portable/. Lane k has the columns k, k + 32 and
/// so on.
struct Warp {
  template <class Visit>
  __device__ void each(const Visit& visit) const {
    for (int c = lane_in_warp(); c < dim; c += kWarpLanes) visit(c);
  }

  int dim = 0;
};

}  // namespace embsim::EMBSIM_GPU
