#pragma once

#include "core/ops/key_value.h"
#include "core/portable/launcher.h"
#include "embsim/cache.h"

namespace embsim::portable {

/// Misses are sorted by set. One step then places all of a set's misses in the batch's order, so
/// the result does not depend on the order of threads.
template <class Launcher>
void kv_cache_populate(Stream& stream, const KeyPlacing& step) {
  auto& launcher = static_cast<Launcher&>(stream);
  auto& sort = launcher.template workspace<PairSort<>>();
  const std::int64_t n = step.keys.size();
  const std::int64_t sets = step.tags.size() / kCacheWays;
  const SetHash set_of(sets);

  // Hits sort after all misses, as if in a set past the last.
  const Keyed<> missed_sets = sort.unsorted(n);
  launcher.for_each(n, [=] EMBSIM_DEVICE(std::int64_t i) {
    const TableKey key = step.keys[i];
    const std::int32_t set = step.sets != nullptr ? step.sets[i] : set_of(key.mixed());
    KeyPlace place{kNotCached, false};
    for (CacheLine line = set * kCacheWays; line < (set + 1) * kCacheWays; ++line) {
      if (step.tags[line] == key) place = {line, true};
    }
    if (place.hit && step.now != 0) step.stamps[place.line] = step.now;
    step.places[i] = place;
    missed_sets.set(i, place.hit ? sets : set);
  });
  if (step.now == 0) return;

  const Keyed<> by_set = sort.sorted(launcher, bits_for(sets));
  launcher.for_each(n, [=] EMBSIM_DEVICE(std::int64_t first) {
    const std::int64_t set = by_set.keys[first];
    if (set == sets || (first > 0 && by_set.keys[first - 1] == set)) return;
    std::int64_t* ways = &step.stamps[set * kCacheWays];
    for (std::int64_t i = first; i < n && by_set.keys[i] == set; ++i) {
      int oldest = 0;
      for (int way = 1; way < kCacheWays; ++way) oldest = ways[way] < ways[oldest] ? way : oldest;
      if (ways[oldest] == step.now) return;
      ways[oldest] = step.now;
      const auto line = static_cast<CacheLine>(set * kCacheWays + oldest);
      step.places[by_set.positions[i]].line = line;
      step.tags[line] = step.keys[by_set.positions[i]];
    }
  });
}

}  // namespace embsim::portable
