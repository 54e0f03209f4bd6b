#include "check/shrink.h"

#include <algorithm>

#include "core/portable/element_math.h"

namespace embsim {
namespace {

/// Drops ever shorter runs of parts for as long as the failure stays.
Slice drop_runs(Parts parts, const std::function<Slice(const Parts&)>& slice_of, const Fails& fails,
                int effort) {
  Slice smallest;
  int trials = 0;
  std::int64_t budget = effort * std::ssize(parts);
  const auto still_fails = [&](const Parts& kept) {
    if (kept.empty()) return false;
    ++trials;
    budget -= std::ssize(kept);
    Slice slice = slice_of(kept);
    if (!fails(slice)) return false;
    smallest = std::move(slice);
    return true;
  };

  if (!still_fails(parts)) return {};
  for (auto run = ceil_div<std::int64_t>(std::ssize(parts), 2); run > 0; run /= 2) {
    for (std::int64_t first = 0; first < std::ssize(parts) && trials < kMostTrials && budget > 0;) {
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

}  // namespace

Slice shrink(const Problem& problem, const Outputs& outputs, const Verdict& verdict,
             const Fails& fails, int effort) {
  const auto slice_of = [&](const Parts& parts) { return problem.slice(parts, outputs); };
  // Mostly a value is wrong whatever else the batch holds.
  const auto culprit = verdict.worst_wrong ? problem.part_of(*verdict.worst_wrong) : std::nullopt;
  if (culprit) {
    if (Slice alone = slice_of({*culprit}); fails(alone)) return alone;
  }
  return drop_runs(problem.parts(), slice_of, fails, effort);
}

Slice thin(const Problem& problem, const Fails& fails, int effort) {
  const auto slice_of = [&](const Parts& parts) { return Slice{problem.thinned(parts)}; };
  return drop_runs(problem.fine_parts(), slice_of, fails, effort);
}

}  // namespace embsim
