#pragma once

#include <algorithm>
#include <cstdint>

#include "core/portable/element_math.h"

namespace embsim::simd {

/// A sort key that orders an LFU cache's misses by set, and then by falling count. It is no wider
/// than the counts so far need, since a radix sort takes a pass for every few bits.
class LfuKey {
 public:
  /// No count exceeds `lookups`. Counts past 2^37 sort as equal, which leaves 26 bits for the set.
  explicit LfuKey(std::int64_t lookups) : count_bits_(std::min(bits_for(lookups), 37)) {}

  /// Enough for any set up to and including `sets`.
  int bits(std::int64_t sets) const { return bits_for(sets) + count_bits_; }

  std::int64_t operator()(std::int64_t set, std::int64_t count) const {
    const std::int64_t most = (std::int64_t{1} << count_bits_) - 1;
    return set << count_bits_ | (count < most ? most - count : 0);
  }

  std::int32_t set(std::int64_t key) const { return static_cast<std::int32_t>(key >> count_bits_); }

 private:
  int count_bits_;
};

}  // namespace embsim::simd
