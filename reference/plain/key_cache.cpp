#include <algorithm>

#include "reference/plain/hashes.h"
#include "reference/plain/operators.h"

namespace embsim::plain {

void kv_cache_populate(Stream& /*stream*/, const KeyPlacing& step) {
  const auto first_line = [&](std::int64_t i) {
    const std::uint64_t hash =
        murmur_finaliser(step.keys[i].key + murmur_finaliser(step.keys[i].table));
    const auto hashed_set = static_cast<std::int32_t>(hash % (step.tags.size() / kCacheWays));
    return (step.sets != nullptr ? step.sets[i] : hashed_set) * kCacheWays;
  };
  for (std::int64_t i = 0; i < step.keys.size(); ++i) {
    const View ways = step.tags.subview(first_line(i), kCacheWays);
    const TableKey* tag = std::ranges::find(ways, step.keys[i]);
    const bool hit = tag != ways.end();
    step.places[i] = {hit ? static_cast<CacheLine>(tag - step.tags.begin()) : kNotCached, hit};
    if (hit && step.now != 0) step.stamps[step.places[i].line] = step.now;
  }
  for (std::int64_t i = 0; step.now != 0 && i < step.keys.size(); ++i) {
    const View ways = step.stamps.subview(first_line(i), kCacheWays);
    std::int64_t* oldest = std::ranges::min_element(ways);
    if (step.places[i].hit || *oldest == step.now) continue;
    *oldest = step.now;
    step.places[i].line = static_cast<CacheLine>(oldest - step.stamps.begin());
    step.tags[step.places[i].line] = step.keys[i];
  }
}

}  // namespace embsim::plain
