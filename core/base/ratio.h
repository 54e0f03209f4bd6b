#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>

namespace embsim {

/// NaN if the whole is 0.
inline double ratio(std::int64_t part, std::int64_t whole) {
  if (whole == 0) return std::numeric_limits<double>::quiet_NaN();
  return static_cast<double>(part) / static_cast<double>(whole);
}

/// For heights that are only reported, and may add up to more than 2^63.
inline std::int64_t saturating_add(std::int64_t a, std::int64_t b) {
  return std::min(a, std::numeric_limits<std::int64_t>::max() - b) + b;
}

/// Is told now and then the share of some work that is done. It may be empty.
using Progress = std::function<void(double)>;

/// For a step that takes the whole from one share to another.
inline Progress progress_between(const Progress& whole, double from, double to) {
  if (!whole) return {};
  return [=](double done) { whole(from + done * (to - from)); };
}

}  // namespace embsim
