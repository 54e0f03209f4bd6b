#include <algorithm>
#include <cmath>
#include <map>
#include <span>
#include <vector>

#include "reference/plain/hashes.h"
#include "reference/plain/map_slots.h"
#include "reference/plain/operators.h"

namespace embsim::plain {
namespace {

struct Entry {
  RawId id;
  Slot slot = kNoSlot;  ///< A newcomer has none.
  std::int64_t count = 0;
  std::int32_t last_step = 0;
};

struct Lookup {
  RawId id;
  std::int32_t step;
};

/// The distinct ids that pass the filter: the most frequent first, and then the smallest.
std::vector<Entry> coalesce(const MchTable& map, const std::vector<Lookup>& history) {
  std::map<RawId, Entry> by_id;
  for (const auto [id, step] : history) {
    Entry& entry = by_id.try_emplace(id, Entry{id}).first->second;
    entry.count += 1;
    entry.last_step = step;
  }
  const MchOptions& options = map.options;
  const auto lookups = static_cast<float>(history.size());
  const auto ids = static_cast<double>(by_id.size());
  const auto passes = [&](RawId id, float count) {
    switch (options.filter) {
      case MchFilter::dynamic:
        return count > static_cast<float>(1 / ids * options.threshold_skew_multiplier) * lookups;
      case MchFilter::average:
        return count > lookups / static_cast<float>(ids);
      case MchFilter::probabilistic:
        return as_fraction(draw(map.seed, id)) >= std::pow(1 - options.per_id_probability, count);
      default:
        return true;
    }
  };
  std::vector<Entry> entries;
  for (const auto& [id, entry] : by_id) {
    if (id != kMchEmpty && passes(id, static_cast<float>(entry.count))) entries.push_back(entry);
  }
  std::ranges::stable_sort(entries, std::greater(), &Entry::count);
  return entries;
}

/// An entry's score. Scores that depend on age are in fp32, as in TorchRec, since their ties must
/// be the same.
double score_of(const Entry& entry, const MchTable& map) {
  if (map.options.policy == MchPolicy::lfu) return static_cast<double>(entry.count);
  const auto age = static_cast<float>(map.step - entry.last_step + 1);
  const auto distance = static_cast<float>(std::pow(age, map.options.decay_exponent));
  return map.options.policy == MchPolicy::lru ? -distance
                                              : static_cast<float>(entry.count) / distance;
}

/// Writes one bucket of `map.updated`, and returns each winner's entry with the id that it ousted.
std::vector<std::pair<Entry, RawId>> update_bucket(const MchTable& map, Row first,
                                                   std::int64_t size,
                                                   const std::vector<Lookup>& history) {
  const std::int64_t open = size - 1;
  std::vector<Entry> entries;
  for (std::int64_t at = first; at < first + open; ++at) {
    const MchEntries& held = map.entries;
    entries.push_back({held.ids[at], held.slots[at], held.counts[at], held.last_steps[at]});
  }
  for (const Entry& seen : coalesce(map, history)) {
    const auto resident =
        std::ranges::lower_bound(entries.begin(), entries.begin() + open, seen.id, {}, &Entry::id);
    if (resident == entries.begin() + open || resident->id != seen.id) {
      entries.push_back(seen);
    } else {
      resident->count += seen.count;
      resident->last_step = seen.last_step;
    }
  }

  std::ranges::stable_sort(entries, std::greater(),
                           [&](const Entry& entry) { return score_of(entry, map); });
  std::vector<std::pair<Entry, RawId>> winners;
  auto loser = entries.begin() + open;
  for (Entry& entry : std::span(entries).first(open)) {
    if (entry.slot != kNoSlot) continue;
    while (loser->slot == kNoSlot) ++loser;
    entry.slot = loser->slot;
    winners.emplace_back(entry, loser++->id);
  }

  entries.resize(open, {});
  std::ranges::stable_sort(entries, {}, &Entry::id);
  entries.push_back({kMchEmpty, static_cast<Slot>(open)});
  for (std::int64_t at = 0; at < size; ++at) {
    map.updated.ids[first + at] = entries[at].id;
    map.updated.slots[first + at] = entries[at].slot;
    map.updated.counts[first + at] = entries[at].count;
    map.updated.last_steps[first + at] = entries[at].last_step;
  }
  return winners;
}

/// The place of an id's bucket among those of the map's part.
int own_bucket(const MchTable& map, RawId id) {
  return BucketSlots::of(map.layout, id).bucket - map.layout.first_bucket;
}

}  // namespace

void mch_record(Stream& /*stream*/, std::span<const MchTable> maps, const MapBatch& batch) {
  std::map<std::pair<int, int>, std::vector<RawId>> by_bucket;
  for (const auto [table, first, count] : batch.runs) {
    for (const RawId id : batch.ids.subview(first, count))
      by_bucket[{table, own_bucket(maps[table], id)}].push_back(id);
  }
  for (int table = 0; const MchTable& map : maps) {
    const MchHistory& history = map.history;
    for (int bucket = 0; bucket < map.layout.own_buckets; ++bucket) {
      const std::vector<RawId>& ids = by_bucket[{table, bucket}];
      auto& [size, capacity] = history.buckets[bucket];
      const std::int64_t usual = std::ssize(ids) * map.options.eviction_interval;
      if (map.options.history_size != 0) capacity = map.options.history_size;
      if (capacity == 0)
        capacity =
            std::min<std::int64_t>(usual + usual / 4, std::numeric_limits<std::int32_t>::max());
      for (const RawId id : ids) {
        if (size == capacity) {
          ++history.totals->uncounted;
          continue;
        }
        ++size;
        history.ids[history.totals->size] = id;
        history.steps[history.totals->size++] = map.step;
      }
    }
    ++table;
  }
}

std::int64_t mch_update(Stream& /*stream*/, std::span<const MchTable> maps,
                        const Reassignments& reassigned) {
  std::int64_t count = 0;
  for (int table = 0; table < std::ssize(maps); ++table) {
    const MchTable& map = maps[table];
    if (!map.is_due) continue;
    std::vector<std::vector<Lookup>> histories(map.layout.own_buckets);
    for (std::int64_t i = 0; i < map.history.totals->size; ++i)
      histories[own_bucket(map, map.history.ids[i])].push_back(
          {map.history.ids[i], map.history.steps[i]});
    map.history.totals->size = 0;
    for (int bucket = 0; bucket < map.layout.own_buckets; ++bucket) {
      const BucketSlots slots = BucketSlots::numbered(map.layout, map.layout.first_bucket + bucket);
      for (const auto& [winner, ousted] :
           update_bucket(map, slots.first, slots.size, histories[bucket]))
        reassigned.set(count++, table, slots.first + winner.slot, winner.id, ousted);
      map.history.buckets[bucket].size = 0;
    }
  }
  return count;
}

void mch_find(Stream& /*stream*/, std::span<const MchTable> maps, const MapLookup& lookup) {
  for (const IdRun& run : lookup.runs) {
    const MchTable& map = maps[run.table];
    for (std::int64_t i = run.first; i < run.first + run.count; ++i) {
      const RawId id = lookup.ids[i];
      const auto [bucket, first, size] = BucketSlots::of(map.layout, id);
      const View held(map.entries.ids + first, size);
      const RawId* entry = std::ranges::lower_bound(held, id);
      lookup.owned[i] = *entry == id && id != kMchEmpty ? 1 : 0;
      lookup.rows[i] =
          first + (lookup.owned[i] != 0 ? map.entries.slots[entry - map.entries.ids] : size - 1);
    }
  }
}

}  // namespace embsim::plain
