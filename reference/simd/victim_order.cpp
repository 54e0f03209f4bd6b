#include "reference/simd/victim_order.h"

#include <algorithm>
#include <array>

#include "core/portable/prefetch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reference/simd/victim_order.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace embsim::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Lanes = hn::CappedTag<std::int16_t, kSetsPerGroup>;
using Vector = hn::Vec<Lanes>;

/// One position of the network, for a vector's worth of sets.
struct Entry {
  Vector stamp;
  Vector way;
};

HWY_INLINE void exchange(Entry& low, Entry& high) {
  const auto swap = hn::Gt(low.stamp, high.stamp);
  const Entry was_low = low;
  low = {hn::Min(low.stamp, high.stamp), hn::IfThenElse(swap, high.way, low.way)};
  high = {hn::Max(was_low.stamp, high.stamp), hn::IfThenElse(swap, was_low.way, high.way)};
}

template <int kMask, std::size_t kSize>
HWY_INLINE void run_stage(std::array<Entry, kSize>& entries) {
#pragma GCC unroll 8
  for (std::size_t i = 0; i < kSize; ++i) {
    if (i < (i ^ kMask)) exchange(entries[i], entries[i ^ kMask]);
  }
}

/// Runs consecutive stages on the few positions that exchange only among themselves in those
/// stages, so that they stay in registers. The masks apply to places in `positions`.
template <int... kMasks, std::size_t kWays, std::size_t kSize>
HWY_INLINE void run_stages(std::array<Entry, kWays>& all, const std::array<int, kSize>& positions) {
  std::array<Entry, kSize> some;
#pragma GCC unroll 8
  for (std::size_t i = 0; i < kSize; ++i) some[i] = all[positions[i]];
  (run_stage<kMasks>(some), ...);
#pragma GCC unroll 8
  for (std::size_t i = 0; i < kSize; ++i) all[positions[i]] = some[i];
}

template <int... kMasks, std::size_t kWays>
HWY_INLINE void run_stages_in_eights(std::array<Entry, kWays>& all) {
  for (int i = 0; i < int{kWays}; i += 8) {
    run_stages<kMasks...>(all, std::array{i, i + 1, i + 2, i + 3, i + 4, i + 5, i + 6, i + 7});
  }
}

/// Runs the network from where each eight positions are sorted. The masks of those stages are 15,
/// 4, 2, 1; 31, 8, 4, 2, 1; and for 64 ways 63, 16, 8, 4, 2, 1.
template <std::size_t kWays>
HWY_INLINE void merge_eights(std::array<Entry, kWays>& all) {
  const auto in_each_half = [&](const auto& run) HWY_ATTR {
    for (int first = 0; first < int{kWays}; first += 32) {
      for (int i = 0; i < 8; ++i) run(first + i, first + 31 - i);
    }
    run_stages_in_eights<4, 2, 1>(all);
  };
  in_each_half([&](int low, int high) HWY_ATTR {
    run_stages<1>(all, std::array{low, high - 16, low + 16, high});
  });  // 15
  in_each_half([&](int low, int high) HWY_ATTR {
    run_stages<3, 1>(all, std::array{low, low + 8, high - 8, high});
  });  // 31, 8
  if constexpr (kWays == 64) {
    for (int i = 0; i < 8; ++i) {  // 63, 16, 8
      run_stages<7, 2, 1>(all,
                          std::array{i, 8 + i, 16 + i, 24 + i, 39 - i, 47 - i, 55 - i, 63 - i});
    }
    run_stages_in_eights<4, 2, 1>(all);
  }
}

#if HWY_TARGET != HWY_SCALAR
/// Loads the eight stamps at `stamps` of every eighth set, each into a block of 128 bits.
template <int kWays, class D>
HWY_INLINE hn::Vec<D> load_blocks(D d, const Stamp* stamps, const std::int32_t* sets) {
  if constexpr (hn::MaxLanes(D()) <= 8) {
    return hn::Load(d, stamps + std::int64_t{*sets} * kWays);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_blocks<kWays>(half, stamps, sets + hn::MaxLanes(half)),
                       load_blocks<kWays>(half, stamps, sets));
  }
}
#endif

/// Loads eight consecutive ways, each into a vector with a lane for each set.
template <int kWays>
HWY_INLINE std::array<Vector, 8> load_transposed(const Stamp* stamps, const std::int32_t* sets) {
  const Lanes d;
  std::array<Vector, 8> rows;
#if HWY_TARGET == HWY_SCALAR
  for (int i = 0; i < 8; ++i) rows[i] = hn::Set(d, stamps[std::int64_t{*sets} * kWays + i]);
#else
#pragma GCC unroll 8
  for (int i = 0; i < 8; ++i) rows[i] = load_blocks<kWays>(d, stamps, sets + i);
    // Three rounds of interleaving transpose each block of eight by eight.
#pragma GCC unroll 3
  for (int round = 0; round < 3; ++round) {
    const auto before = rows;
#pragma GCC unroll 4
    for (std::size_t i = 0; i < 4; ++i) {
      rows[2 * i] = hn::InterleaveLower(d, before[i], before[i + 4]);
      rows[2 * i + 1] = hn::InterleaveUpper(d, before[i], before[i + 4]);
    }
  }
#endif
  return rows;
}

template <int kWays>
void order_groups(const Stamp* stamps, const std::int32_t* sets, std::int64_t groups,
                  VictimOrder<kWays>* orders) {
  const Lanes d;
  constexpr std::int64_t kLanes = hn::MaxLanes(d);
  const std::int64_t count = groups * kSetsPerGroup;
  for (std::int64_t first = 0; first < count; first += kLanes) {
    std::array<Entry, kWays> entries;
    const std::int64_t later = std::min(first + kSetsPerGroup, count - kLanes);
    for (int way = 0; way < kWays; way += 8) {
      // Later sets are requested a few at a time, since a burst of requests would stall the sort.
      for (std::int64_t s = kLanes * way / kWays; s < kLanes * (way + 8) / kWays; ++s)
        request_line(stamps + std::int64_t{sets[later + s]} * kWays);
      const std::array<Vector, 8> loaded = load_transposed<kWays>(stamps + way, sets + first);
      std::array<Entry, 8> eight;
#pragma GCC unroll 8
      for (int i = 0; i < 8; ++i)
        eight[i] = {loaded[i], hn::Set(d, static_cast<std::int16_t>(way + i))};
      run_stages_in_eights<1, 3, 1, 7, 2, 1>(eight);
#pragma GCC unroll 8
      for (int i = 0; i < 8; ++i) entries[way + i] = eight[i];
    }
    merge_eights(entries);
    VictimOrder<kWays>& order = orders[first / kSetsPerGroup];
    for (int rank = 0; rank < kWays; ++rank)
      hn::Store(entries[rank].way, d, &order.way[rank][first % kSetsPerGroup]);
  }
}

}  // namespace

void order_32(const Stamp* stamps, const std::int32_t* sets, std::int64_t groups,
              VictimOrder<32>* orders) {
  order_groups(stamps, sets, groups, orders);
}

void order_64(const Stamp* stamps, const std::int32_t* sets, std::int64_t groups,
              VictimOrder<64>* orders) {
  order_groups(stamps, sets, groups, orders);
}

}  // namespace embsim::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embsim::simd {

HWY_EXPORT(order_32);
HWY_EXPORT(order_64);

void order_victims(const Stamp* stamps, const std::int32_t* sets, std::int64_t groups,
                   VictimOrder<32>* orders) {
  HWY_DYNAMIC_DISPATCH(order_32)(stamps, sets, groups, orders);
}

void order_victims(const Stamp* stamps, const std::int32_t* sets, std::int64_t groups,
                   VictimOrder<64>* orders) {
  HWY_DYNAMIC_DISPATCH(order_64)(stamps, sets, groups, orders);
}

}  // namespace embsim::simd
#endif
