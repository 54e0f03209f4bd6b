#pragma once

#include "core/maps/operators.h"
#include "embsim/backend.h"

namespace embsim::portable {

/// Bisects for `kWays` ids in step and without branches, so that their loads overlap.
template <int kWays>
struct FindMchRows {
  EMBSIM_HOST_DEVICE void operator()(std::int64_t group) const {
    const std::int64_t first = group * kWays;
    const int ways = count - first < kWays ? static_cast<int>(count - first) : kWays;
    Search searches[kWays];  // NOLINT(modernize-avoid-c-arrays)
    for (int w = 0; w < kWays; ++w) {
      const RawId id = ids[first + (w < ways ? w : 0)];
      const int bucket = layout.buckets.of(id);
      const std::int64_t start = layout.first_slot(bucket);
      const std::int64_t size = layout.slots.size(bucket);
      searches[w] = {id, start, size, start, size};
    }
    for (int round = 0; round < rounds; ++round) {
      for (Search& search : searches) {
        const std::int64_t half = search.left / 2;
        search.at += half & -static_cast<std::int64_t>(held[search.at + half] <= search.id);
        search.left -= half;
      }
    }
    for (int w = 0; w < kWays; ++w) {
      const Search search = searches[w];
      const bool found = held[search.at] == search.id && search.id != kMchEmpty;
      if (w >= ways) continue;
      rows[first + w] = search.start + (found ? slots[search.at] : search.size - 1);
      owned[first + w] = found ? 1 : 0;
    }
  }

  struct Search {
    RawId id;
    std::int64_t start, size;  ///< Its bucket's.
    std::int64_t at, left;
  };

  const RawId* ids;
  std::int64_t count;
  MapLayout layout;
  int rounds;
  const RawId* held;
  const Slot* slots;
  Row* rows;
  std::uint8_t* owned;
};

template <class Launcher>
void mch_find(Stream& stream, const MapLookup& lookup) {
  constexpr int kWays = Launcher::kInterleaved;
  const std::int64_t n = lookup.ids.size();
  static_cast<Launcher&>(stream).for_each(
      ceil_div<std::int64_t>(n, kWays),
      FindMchRows<kWays>{lookup.ids.data(), n, lookup.layout,
                         bits_for(lookup.layout.slots.size(0) - 1), lookup.held.data(),
                         lookup.slots.data(), lookup.rows.data(), lookup.owned.data()},
      /*weight=*/kWays);
}

}  // namespace embsim::portable
