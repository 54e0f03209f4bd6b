#include "reference/simd/bisection.h"
#include "reference/simd/operators.h"
#include "reference/simd/stream.h"

namespace embsim::simd {
namespace {

/// Finds each id of a run by bisection: first among the fences, which are few enough to stay in a
/// cache, and then between two of them. A step follows several ids at once, so that their loads
/// overlap.
void find_run(SimdStream& stream, const MchTable& map, const MapLookup& lookup, IdRun run) {
  const MapLayout layout = map.layout;
  const RawId* fences = map.fences;
  const RawId* held = map.entries.ids;
  const Slot* slots = map.entries.slots;
  const std::int64_t end = run.first + run.count;
  const int rounds = bits_for(layout.slots.size(0) / kFenceSpacing + 1);
  const auto find_rows = [=](std::int64_t group) {
    const std::int64_t first = run.first + group * kWays;
    const int ways = end - first < kWays ? static_cast<int>(end - first) : kWays;
    Bisection searches[kWays];
    Slot starts[kWays], lasts[kWays];  // The first and last slot of each id's bucket.
    for (int w = 0; w < kWays; ++w) {
      const RawId id = lookup.ids[first + (w < ways ? w : 0)];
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
      lookup.rows[first + w] = starts[w] + slots[found ? search.at : lasts[w]];
      lookup.owned[first + w] = found ? 1 : 0;
    }
  };
  stream.for_each(ceil_div<std::int64_t>(run.count, kWays), find_rows, kWays);
}

}  // namespace

void mch_find(Stream& stream, std::span<const MchTable> maps, const MapLookup& lookup) {
  for (const IdRun& run : lookup.runs)
    find_run(static_cast<SimdStream&>(stream), maps[run.table], lookup, run);
}

}  // namespace embsim::simd
