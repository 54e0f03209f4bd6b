#include "reference/simd/victim_order.h"

#include <array>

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

/// The network's masks are 1; 3, 1; 7, 2, 1; 15, 4, 2, 1; 31, 8, 4, 2, 1; and for 64 ways 63, 16,
/// 8, 4, 2, 1.
template <std::size_t kWays>
HWY_INLINE void sort(std::array<Entry, kWays>& all) {
  const auto in_each_half = [&](const auto& run) HWY_ATTR {
    for (int first = 0; first < int{kWays}; first += 32) {
      for (int i = 0; i < 8; ++i) run(first + i, first + 31 - i);
    }
    run_stages_in_eights<4, 2, 1>(all);
  };
  run_stages_in_eights<1, 3, 1, 7, 2, 1>(all);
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

/// Turns each set's row of stamps into a column of `by_way`.
template <int kWays>
HWY_INLINE void transpose(const Stamp* stamps, const std::int32_t* sets,
                          VictimOrder<kWays>& by_way) {
#if HWY_TARGET == HWY_SCALAR
  for (int s = 0; s < kSetsPerGroup; ++s) {
    const Stamp* row = stamps + std::int64_t{sets[s]} * kWays;
    for (int way = 0; way < kWays; ++way) by_way.way[way][s] = row[way];
  }
#else
  // Three rounds of interleaving transpose a block of eight by eight.
  const hn::Full128<Stamp> d;
  for (int s = 0; s < kSetsPerGroup; s += 8) {
    for (int way = 0; way < kWays; way += 8) {
      std::array<hn::Vec<decltype(d)>, 8> rows;
#pragma GCC unroll 8
      for (int i = 0; i < 8; ++i) {
        rows[i] = hn::Load(d, stamps + std::int64_t{sets[s + i]} * kWays + way);
      }
#pragma GCC unroll 3
      for (int round = 0; round < 3; ++round) {
        const auto before = rows;
#pragma GCC unroll 4
        for (std::size_t i = 0; i < 4; ++i) {
          rows[2 * i] = hn::InterleaveLower(d, before[i], before[i + 4]);
          rows[2 * i + 1] = hn::InterleaveUpper(d, before[i], before[i + 4]);
        }
      }
#pragma GCC unroll 8
      for (int i = 0; i < 8; ++i) hn::Store(rows[i], d, &by_way.way[way + i][s]);
    }
  }
#endif
}

template <int kWays>
void order_groups(const Stamp* stamps, const std::int32_t* sets, std::int64_t groups,
                  VictimOrder<kWays>* orders) {
  const Lanes d;
  for (std::int64_t g = 0; g < groups; ++g, sets += kSetsPerGroup) {
    VictimOrder<kWays>& order = orders[g];
    transpose(stamps, sets, order);
    for (int s = 0; g + 1 < groups && s < kSetsPerGroup; ++s) {
      __builtin_prefetch(stamps + std::int64_t{sets[kSetsPerGroup + s]} * kWays);
    }
    for (std::size_t s = 0; s < kSetsPerGroup; s += hn::Lanes(d)) {
      std::array<Entry, kWays> entries;
      for (int way = 0; way < kWays; ++way) {
        entries[way] = {hn::Load(d, &order.way[way][s]),
                        hn::Set(d, static_cast<std::int16_t>(way))};
      }
      sort(entries);
      for (int rank = 0; rank < kWays; ++rank) {
        hn::Store(entries[rank].way, d, &order.way[rank][s]);
      }
    }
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
