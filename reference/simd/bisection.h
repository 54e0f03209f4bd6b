#pragma once

#include <cstdint>

#include "core/portable/prefetch.h"
#include "embsim/types.h"

namespace embsim::simd {

/// How many searches a step follows at once.
inline constexpr int kWays = 32;

/// A search among `left` ascending ids from `at`, for the last that is at most `id`, or else the
/// first.
struct Bisection {
  RawId id;
  std::int32_t at;
  std::int32_t left;
};

/// Advances all searches in step and without branches, so that their loads overlap.
inline void bisect(const RawId* ids, int rounds, Bisection (&searches)[kWays]) {
  for (int round = 0; round < rounds; ++round) {
    for (Bisection& search : searches) {
      const std::int32_t half = search.left >> 1;
      search.at += half & -static_cast<std::int32_t>(ids[search.at + half] <= search.id);
      search.left -= half;
      request_line(ids + search.at + (search.left >> 1));
    }
  }
}

}  // namespace embsim::simd
