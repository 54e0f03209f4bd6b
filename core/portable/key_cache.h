#pragma once

#include "core/ops/key_value.h"
#include "core/portable/launcher.h"
#include "embsim/cache.h"

namespace embsim::portable {

/// Hits sort after all misses, as if in a set past the last.
struct FindKeyLines {
  EMBSIM_HOST_DEVICE void operator()(std::int64_t i) const {
    const TableKey key = keys[i];
    const std::int32_t set = given_sets != nullptr ? given_sets[i] : set_of(key.mixed());
    KeyPlace place{kNotCached, false};
    for (CacheLine line = set * kCacheWays; line < (set + 1) * kCacheWays; ++line) {
      if (tags[line] == key) place = {line, true};
    }
    if (place.hit && now != 0) stamps[place.line] = now;
    places[i] = place;
    missed_sets[i] = place.hit ? sets : set;
    positions[i] = static_cast<std::int32_t>(i);
  }

  const TableKey* keys;
  const TableKey* tags;
  std::int64_t* stamps;
  std::int64_t now;
  std::int64_t sets;
  SetHash set_of;
  const std::int32_t* given_sets;
  KeyPlace* places;
  std::int64_t* missed_sets;
  std::int32_t* positions;
};

/// The first miss of each set places them all.
struct PlaceMisses {
  EMBSIM_HOST_DEVICE void operator()(std::int64_t first) const {
    const std::int64_t set = missed_sets[first];
    if (set == sets || (first > 0 && missed_sets[first - 1] == set)) return;
    std::int64_t* ways = stamps + set * kCacheWays;
    for (std::int64_t i = first; i < count && missed_sets[i] == set; ++i) {
      int oldest = 0;
      for (int way = 1; way < kCacheWays; ++way) oldest = ways[way] < ways[oldest] ? way : oldest;
      if (ways[oldest] == now) return;
      ways[oldest] = now;
      const auto line = static_cast<CacheLine>(set * kCacheWays + oldest);
      places[positions[i]].line = line;
      tags[line] = keys[positions[i]];
    }
  }

  const TableKey* keys;
  TableKey* tags;
  const std::int64_t* missed_sets;
  const std::int32_t* positions;
  std::int64_t count;
  std::int64_t sets;
  std::int64_t* stamps;
  std::int64_t now;
  KeyPlace* places;
};

template <class Launcher>
void kv_cache_populate(Stream& stream, const KeyPlacing& step) {
  auto& launcher = static_cast<Launcher&>(stream);
  auto& sort = launcher.template workspace<PairSort<KeyPlacing>>();
  const std::int64_t n = step.keys.size();
  const std::int64_t sets = step.tags.size() / kCacheWays;
  sort.resize(n);
  launcher.for_each(n, FindKeyLines{step.keys.data(), step.tags.data(), step.stamps.data(),
                                    step.now, sets, SetHash(sets), step.sets, step.places.data(),
                                    sort.keys.data(), sort.values.data()});
  if (step.now == 0) return;
  sort.run(launcher, bits_for(sets));
  launcher.for_each(n, PlaceMisses{step.keys.data(), step.tags.data(), sort.sorted_keys.data(),
                                   sort.sorted_values.data(), n, sets, step.stamps.data(), step.now,
                                   step.places.data()});
}

}  // namespace embsim::portable
