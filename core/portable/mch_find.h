#pragma once

#include "core/ops/collision.h"
#include "core/portable/bisection.h"
#include "embsim/backend.h"

namespace embsim::portable {

/// Finds each id by bisection: first among the fences, which are few enough to stay in a cache, and
/// then between two of them. A step follows several ids at once, so that their loads overlap.
template <class Launcher>
void mch_find(Stream& stream, const MapLookup& lookup) {
  auto& launcher = static_cast<Launcher&>(stream);
  const RawId* held = lookup.held.data();
  RawId* fences = lookup.fences.data();
  const auto set_fence = [=] EMBSIM_DEVICE(std::int64_t k) { fences[k] = held[k * kFenceSpacing]; };
  if (lookup.fences_are_stale) launcher.for_each(lookup.fences.size(), set_fence);

  const std::int64_t count = lookup.ids.size();
  const int rounds = bits_for(lookup.layout.slots.size(0) / kFenceSpacing + 1);
  const auto find_rows = [=] EMBSIM_DEVICE(std::int64_t group) {
    constexpr int kWays = Launcher::kInterleaved;
    const std::int64_t first = group * kWays;
    const int ways = count - first < kWays ? static_cast<int>(count - first) : kWays;
    // NOLINTBEGIN(modernize-avoid-c-arrays)
    Bisection searches[kWays];
    Slot starts[kWays], lasts[kWays];  // The first and last slot of each id's bucket.
    // NOLINTEND(modernize-avoid-c-arrays)
    for (int w = 0; w < kWays; ++w) {
      const RawId id = lookup.ids[first + (w < ways ? w : 0)];
      const int bucket = lookup.layout.buckets.of(id);
      starts[w] = static_cast<Slot>(lookup.layout.first_slot(bucket));
      lasts[w] = static_cast<Slot>(lookup.layout.first_slot(bucket + 1) - 1);
      searches[w] = {id, starts[w] / kFenceSpacing,
                     lasts[w] / kFenceSpacing - starts[w] / kFenceSpacing + 1};
    }
    bisect(fences, rounds, searches);
    for (int w = 0; w < kWays; ++w) {
      const Slot fence = searches[w].at * kFenceSpacing;
      const Slot last = lasts[w] - fence < kFenceSpacing ? lasts[w] : fence + kFenceSpacing - 1;
      searches[w].at = fence < starts[w] ? starts[w] : fence;
      searches[w].left = last - searches[w].at + 1;
      request_line(held + fence);
      request_line(held + last);
      request_line(lookup.slots.data() + fence);
    }
    bisect(held, kFenceBits, searches);
    for (int w = 0; w < kWays; ++w) {
      const Bisection search = searches[w];
      const bool found = (held[search.at] == search.id) & (search.id != kMchEmpty);
      if (w >= ways) continue;
      // The last entry has the fallback slot.
      lookup.rows[first + w] = starts[w] + lookup.slots[found ? search.at : lasts[w]];
      lookup.owned[first + w] = found ? 1 : 0;
    }
  };
  launcher.for_each(ceil_div<std::int64_t>(count, Launcher::kInterleaved), find_rows,
                    Launcher::kInterleaved);
}

}  // namespace embsim::portable
