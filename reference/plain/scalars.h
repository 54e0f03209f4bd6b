#pragma once

#include <Eigen/Core>

#include "embsim/types.h"

namespace embsim::plain {

/// Calls `use` with a value of Eigen's type for `dtype`.
template <class Use>
void with_scalar(DType dtype, const Use& use) {
  if (dtype == DType::fp16) return use(Eigen::half{});
  if (dtype == DType::bf16) return use(Eigen::bfloat16{});
  return use(float{});
}

}  // namespace embsim::plain
