#include "core/portable/launcher.h"
#include "reference/simd/operators.h"
#include "reference/simd/stream.h"

namespace embsim::simd {

// Misses are sorted by set, and then by table. One thread then places all of a set's misses in
// turn, so the result does not depend on the order of threads.
void kv_cache_populate(Stream& stream, const KeyPlacing& step) {
  auto& launcher = static_cast<SimdStream&>(stream);
  auto& sort = launcher.workspace<PairSort<>>();
  const std::int64_t n = step.keys.size();
  const std::int64_t sets = step.tags.size() / kCacheWays;
  const SetHash set_of(sets);

  // Hits sort after all misses, as if in a set past the last.
  const Keyed<> turns = sort.unsorted(n);
  launcher.for_each(n, [=](std::int64_t i) {
    const TableKey key = step.keys[i];
    const std::int32_t set = step.sets != nullptr ? step.sets[i] : set_of(key.mixed());
    KeyPlace place{kNotCached, false};
    for (CacheLine line = set * kCacheWays; line < (set + 1) * kCacheWays; ++line) {
      if (step.tags[line] == key && key.valid != 0) place = {line, true};
    }
    if (place.hit && step.now != 0) step.stamps[place.line] = step.now;
    step.places[i] = place;
    turns.set(i, step.turn_of(place.hit || key.valid == 0 ? sets : set, key.table));
  });
  for (std::int64_t i = 0; step.hit_bits != nullptr && i < n; ++i) {
    if (i % 32 == 0) step.hit_bits[i / 32] = 0;
    if (step.places[i].hit) step.hit_bits[i / 32] |= 1U << i % 32;
  }
  if (step.now == 0) return;

  const Keyed<> sorted = sort.sorted(launcher, bits_for(sets) + step.table_bits);
  const auto set_at = [=](std::int64_t i) { return sorted.keys[i] >> step.table_bits; };
  launcher.for_each(n, [=](std::int64_t first) {
    const std::int64_t set = set_at(first);
    if (set == sets || (first > 0 && set_at(first - 1) == set)) return;
    std::int64_t* ways = &step.stamps[set * kCacheWays];
    for (std::int64_t i = first; i < n && set_at(i) == set; ++i) {
      int oldest = 0;
      for (int way = 1; way < kCacheWays; ++way) oldest = ways[way] < ways[oldest] ? way : oldest;
      if (ways[oldest] == step.now) return;
      ways[oldest] = step.now;
      const auto line = static_cast<CacheLine>(set * kCacheWays + oldest);
      step.places[sorted.positions[i]].line = line;
      step.tags[line] = step.keys[sorted.positions[i]];
    }
  });
}

void list_misses(Stream& /*stream*/, const MissListing& listing) {
  MissCounts before;
  for (std::int64_t i = 0; i < listing.keys.size(); ++i) {
    const bool missed = listing.has_missed(i);
    listing.list(i, missed, before);
    before.misses += missed ? 1 : 0;
    before.unplaced += missed && listing.places[i].line == kNotCached ? 1 : 0;
  }
  *listing.counts = before;
}

}  // namespace embsim::simd
