#pragma once

#include <functional>

#include "check/problem.h"

namespace embsim {

using Fails = std::function<bool(const Slice&)>;

/// The most slices that one search tries, since each may run a kernel.
inline constexpr int kMostTrials = 100;

/// A small slice of a failed problem that still `fails`. The slice has no problem if none was
/// found. `outputs` are sliced too, and must have the right sizes. The slices that are tried have
/// about `effort` times the problem's parts in all, at most.
Slice shrink(const Problem& problem, const Outputs& outputs, const Verdict& verdict,
             const Fails& fails, int effort = kMostTrials);

/// Shrinks a problem as `shrink` does, but by its fine parts. `fails` must run the kernel again.
Slice thin(const Problem& problem, const Fails& fails, int effort = kMostTrials);

}  // namespace embsim
