#include <algorithm>
#include <vector>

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
  std::vector<std::int64_t> misses;
  for (std::int64_t i = 0; i < step.keys.size(); ++i) {
    step.places[i] = {kNotCached, false};
    if (step.keys[i].valid == 0) continue;
    const View ways = step.tags.subview(first_line(i), kCacheWays);
    const TableKey* tag = std::ranges::find(ways, step.keys[i]);
    if (tag == ways.end()) {
      misses.push_back(i);
    } else {
      step.places[i] = {static_cast<CacheLine>(tag - step.tags.begin()), true};
      if (step.now != 0) step.stamps[step.places[i].line] = step.now;
    }
  }
  for (std::int64_t i = 0; step.hit_bits != nullptr && i < step.keys.size(); ++i) {
    if (i % 32 == 0) step.hit_bits[i / 32] = 0;
    if (step.places[i].hit) step.hit_bits[i / 32] |= 1U << i % 32;
  }
  if (step.now == 0) return;
  std::ranges::stable_sort(misses, {}, [&](std::int64_t i) { return step.keys[i].table; });
  for (const std::int64_t i : misses) {
    const View ways = step.stamps.subview(first_line(i), kCacheWays);
    std::int64_t* oldest = std::ranges::min_element(ways);
    if (*oldest == step.now) continue;
    *oldest = step.now;
    step.places[i].line = static_cast<CacheLine>(oldest - step.stamps.begin());
    step.tags[step.places[i].line] = step.keys[i];
  }
}

void list_misses(Stream& /*stream*/, const MissListing& listing) {
  MissCounts counts;
  for (std::int64_t i = 0; i < listing.keys.size(); ++i) {
    const auto [line, hit] = listing.places[i];
    listing.fills[i] = kNoSlot;
    if (hit || listing.keys[i].valid == 0) continue;
    listing.fills[i] =
        line != kNotCached ? line : static_cast<Slot>(listing.first_of_pad + counts.unplaced++);
    if (listing.missed_keys != nullptr) listing.missed_keys[counts.misses] = listing.keys[i];
    if (listing.missed_lines != nullptr) listing.missed_lines[counts.misses] = line;
    ++counts.misses;
  }
  *listing.counts = counts;
}

}  // namespace embsim::plain
