#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>

namespace embsim {

/// Divides `part` by `whole`, and gives NaN if `whole` is 0.
inline double ratio(std::int64_t part, std::int64_t whole) {
  if (whole == 0) return std::numeric_limits<double>::quiet_NaN();
  return static_cast<double>(part) / static_cast<double>(whole);
}

/// Adds two counts and stops at 2^63 - 1, for heights that are only reported.
inline std::int64_t saturating_add(std::int64_t a, std::int64_t b) {
  return std::min(a, std::numeric_limits<std::int64_t>::max() - b) + b;
}

/// A callback that is told now and then what share of some work is done. It may be empty.
using Progress = std::function<void(double)>;

/// The progress of a step that takes the whole work from the share `from` to the share `to`.
inline Progress progress_between(const Progress& whole, double from, double to) {
  if (!whole) return {};
  return [=](double done) { whole(from + done * (to - from)); };
}

}  // namespace embsim
