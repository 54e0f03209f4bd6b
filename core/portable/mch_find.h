#pragma once

#include "core/ops/collision.h"
#include "core/portable/bisection.h"
#include "embsim/backend.h"

namespace embsim::portable {

struct SetFences {
  EMBSIM_HOST_DEVICE void operator()(std::int64_t k) const { fences[k] = held[k * kFenceSpacing]; }

  const RawId* held;
  RawId* fences;
};

/// Among the fences first, which are few enough to stay in a cache.
template <int kWays>
struct FindMchRows {
  EMBSIM_HOST_DEVICE void operator()(std::int64_t group) const {
    const std::int64_t first = group * kWays;
    const int ways = count - first < kWays ? static_cast<int>(count - first) : kWays;
    // NOLINTBEGIN(modernize-avoid-c-arrays)
    Bisection searches[kWays];
    Slot starts[kWays], lasts[kWays];  // Of each one's bucket.
    // NOLINTEND(modernize-avoid-c-arrays)
    for (int w = 0; w < kWays; ++w) {
      const RawId id = ids[first + (w < ways ? w : 0)];
      const int bucket = layout.buckets.of(id);
      starts[w] = static_cast<Slot>(layout.first_slot(bucket));
      lasts[w] = static_cast<Slot>(layout.first_slot(bucket + 1) - 1);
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
      request_line(slots + fence);
    }
    bisect(held, kFenceBits, searches);
    for (int w = 0; w < kWays; ++w) {
      const Bisection search = searches[w];
      const bool found = (held[search.at] == search.id) & (search.id != kMchEmpty);
      if (w >= ways) continue;
      // The last entry has the fallback slot.
      rows[first + w] = starts[w] + slots[found ? search.at : lasts[w]];
      owned[first + w] = found ? 1 : 0;
    }
  }

  const RawId* ids;
  std::int64_t count;
  MapLayout layout;
  int rounds;
  const RawId* fences;
  const RawId* held;
  const Slot* slots;
  Row* rows;
  std::uint8_t* owned;
};

template <class Launcher>
void mch_find(Stream& stream, const MapLookup& lookup) {
  constexpr int kWays = Launcher::kInterleaved;
  auto& launcher = static_cast<Launcher&>(stream);
  if (lookup.fences_are_stale)
    launcher.for_each(lookup.fences.size(), SetFences{lookup.held.data(), lookup.fences.data()});
  const std::int64_t n = lookup.ids.size();
  launcher.for_each(
      ceil_div<std::int64_t>(n, kWays),
      FindMchRows<kWays>{lookup.ids.data(), n, lookup.layout,
                         bits_for(lookup.layout.slots.size(0) / kFenceSpacing + 1),
                         lookup.fences.data(), lookup.held.data(), lookup.slots.data(),
                         lookup.rows.data(), lookup.owned.data()},
      /*weight=*/kWays);
}

}  // namespace embsim::portable
