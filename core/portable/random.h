#pragma once

#include <cstdint>
#include <initializer_list>

#include "core/portable/element_math.h"

namespace embsim {

/// SplitMix64. Unlike <random>'s distributions, it gives the same numbers with every library.
class Random {
 public:
  /// Different `purpose`s give unrelated sequences from one seed.
  EMBSIM_HOST_DEVICE explicit Random(std::uint64_t seed, std::uint64_t purpose = 0)
      : state_(fmix64(fmix64(seed + kStep) + purpose)) {}

  /// Passes over that many numbers.
  EMBSIM_HOST_DEVICE Random& skip(std::uint64_t count) {
    state_ += count * kStep;
    return *this;
  }

  EMBSIM_HOST_DEVICE std::uint64_t next() {
    std::uint64_t x = state_ += kStep;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
    return x ^ (x >> 31);
  }

  /// In [0, limit).
  EMBSIM_HOST_DEVICE std::int64_t below(std::int64_t limit) {
    return static_cast<std::int64_t>(multiply_high(next(), limit));
  }
  /// In [low, high].
  std::int64_t between(std::int64_t low, std::int64_t high) { return low + below(high - low + 1); }
  /// In [0, 1).
  EMBSIM_HOST_DEVICE double uniform() { return static_cast<double>(next() >> 11) * 0x1p-53; }
  /// In [-1, 1].
  EMBSIM_HOST_DEVICE float signed_unit() { return static_cast<float>(2 * uniform() - 1); }
  bool chance(double probability) { return uniform() < probability; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(static_cast<std::int64_t>(choices.size()))];
  }

 private:
  static constexpr std::uint64_t kStep = 0x9e3779b97f4a7c15ULL;
  std::uint64_t state_;
};

}  // namespace embsim
