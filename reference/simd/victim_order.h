#pragma once

#include <cstdint>

#include "embsim/cache.h"

namespace embsim::simd {

/// When a line was last used. Sixteen bits put a set's stamps in one cache line.
using Stamp = std::int16_t;

/// Sets are sorted this many at a time, each in a vector lane of its own.
inline constexpr int kSetsPerGroup = 32;

/// The ways of a group of sets from oldest to newest: `way[rank][set]`.
template <int kWays>
struct alignas(64) VictimOrder {
  std::int16_t way[kWays][kSetsPerGroup];  // NOLINT(*-avoid-c-arrays)
};

/// Sorts the ways of `groups * kSetsPerGroup` sets by stamp with FBGEMM's bitonic network, which
/// decides the order of equal stamps. `stamps` holds one for each line of the cache.
void order_victims(const Stamp* stamps, const std::int32_t* sets, std::int64_t groups,
                   VictimOrder<32>* orders);
void order_victims(const Stamp* stamps, const std::int32_t* sets, std::int64_t groups,
                   VictimOrder<64>* orders);

}  // namespace embsim::simd
