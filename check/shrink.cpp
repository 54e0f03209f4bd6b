#include "check/shrink.h"

#include <algorithm>

#include "core/portable/element_math.h"

namespace embsim {
namespace {

/// The most slices that are tried, since each may run a kernel.
constexpr int kMostTrials = 100;

}  // namespace

Slice shrink(const Problem& problem, const Outputs& outputs, const Verdict& verdict,
             const std::function<bool(const Slice&)>& fails) {
  Slice smallest;
  int trials = 0;
  const auto still_fails = [&](const Parts& parts) {
    if (parts.empty()) return false;
    ++trials;
    Slice slice = problem.slice(parts, outputs);
    if (!fails(slice)) return false;
    smallest = std::move(slice);
    return true;
  };

  // Mostly a value is wrong whatever else the batch holds.
  const auto culprit = verdict.worst_wrong ? problem.part_of(*verdict.worst_wrong) : std::nullopt;
  if (culprit && still_fails({*culprit})) return smallest;

  // Otherwise, drop ever shorter runs of parts for as long as the failure stays.
  Parts parts = problem.parts();
  if (!still_fails(parts)) return {};
  for (auto run = ceil_div<std::int64_t>(std::ssize(parts), 2); run > 0; run /= 2) {
    for (std::int64_t first = 0; first < std::ssize(parts) && trials < kMostTrials;) {
      Parts rest = parts;
      rest.erase(rest.begin() + first, rest.begin() + std::min(first + run, std::ssize(rest)));
      if (still_fails(rest)) {
        parts = std::move(rest);
      } else {
        first += run;
      }
    }
  }
  return smallest;
}

}  // namespace embsim
