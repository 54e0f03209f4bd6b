#pragma once

#include "sim/profile/profile.h"

namespace embsim {

struct DenseTime {
  double forward_us = 0;
  double backward_us = 0;
  double optimizer_us = 0;
};

/// The mean of a step, on the slowest rank: the kernels on the busiest stream that are not FBGEMM's
/// or CUB's. Backward's are those that autograd's thread launched.
DenseTime dense_time_of(const Profile& profile);

}  // namespace embsim
