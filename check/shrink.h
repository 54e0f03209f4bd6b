#pragma once

#include <functional>

#include "check/problem.h"

namespace embsim {

/// A small slice of a failed problem that still `fails`. The slice has no problem if none was
/// found. `outputs` are sliced too, and must have the right sizes.
Slice shrink(const Problem& problem, const Outputs& outputs, const Verdict& verdict,
             const std::function<bool(const Slice&)>& fails);

}  // namespace embsim
