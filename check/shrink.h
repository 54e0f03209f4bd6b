#pragma once

#include <functional>

#include "check/problem.h"

namespace embsim {

/// A small slice of a failed problem that still `fails`. Its problem is null if none was found.
/// `outputs` are sliced along with it, and must have the right sizes.
Slice shrink(const Problem& problem, const Outputs& outputs, const Verdict& verdict,
             const std::function<bool(const Slice&)>& fails);

}  // namespace embsim
