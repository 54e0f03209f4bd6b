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

/// The distinct ids that pass the filter: the most frequent first, and then the smallest.
std::vector<Entry> coalesce(const MchUpdate& update) {
  std::map<RawId, Entry> by_id;
  for (std::int64_t i = 0; i < update.history.size(); ++i) {
    Entry& entry = by_id.try_emplace(update.history[i], Entry{update.history[i]}).first->second;
    entry.count += 1;
    entry.last_step = update.steps[i];
  }
  const MchOptions& options = update.options;
  const auto lookups = static_cast<float>(update.history.size());
  const auto ids = static_cast<double>(by_id.size());
  const auto passes = [&](RawId id, float count) {
    switch (options.filter) {
      case MchFilter::dynamic:
        return count > static_cast<float>(1 / ids * options.threshold_skew_multiplier) * lookups;
      case MchFilter::average:
        return count > lookups / static_cast<float>(ids);
      case MchFilter::probabilistic:
        return as_fraction(draw(update.seed, id)) >=
               std::pow(1 - options.per_id_probability, count);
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
double score_of(const Entry& entry, const MchUpdate& update) {
  if (update.options.policy == MchPolicy::lfu) return static_cast<double>(entry.count);
  const auto age = static_cast<float>(update.step - entry.last_step + 1);
  const auto distance = static_cast<float>(std::pow(age, update.options.decay_exponent));
  return update.options.policy == MchPolicy::lru ? -distance
                                                 : static_cast<float>(entry.count) / distance;
}

}  // namespace

std::int64_t mch_update(Stream& /*stream*/, const MchUpdate& update) {
  const std::int64_t open = update.size - 1;
  std::vector<Entry> entries;
  for (std::int64_t at = 0; at < open; ++at) {
    const MchEntries& map = update.before;
    entries.push_back({map.ids[at], map.slots[at], map.counts[at], map.last_steps[at]});
  }
  for (const Entry& seen : coalesce(update)) {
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
                           [&](const Entry& entry) { return score_of(entry, update); });
  std::int64_t admitted = 0;
  auto loser = entries.begin() + open;
  for (Entry& entry : std::span(entries).first(open)) {
    if (entry.slot != kNoSlot) continue;
    while (loser->slot == kNoSlot) ++loser;
    entry.slot = loser->slot;
    update.reassigned[admitted++] = {entry.slot, entry.id, loser++->id};
  }

  entries.resize(open, {});
  std::ranges::stable_sort(entries, {}, &Entry::id);
  entries.push_back({kMchEmpty, static_cast<Slot>(open)});
  for (std::int64_t at = 0; at < update.size; ++at) {
    update.after.ids[at] = entries[at].id;
    update.after.slots[at] = entries[at].slot;
    update.after.counts[at] = entries[at].count;
    update.after.last_steps[at] = entries[at].last_step;
  }
  return admitted;
}

void mch_find(Stream& /*stream*/, const MapLookup& lookup) {
  for (std::int64_t i = 0; i < lookup.ids.size(); ++i) {
    const RawId id = lookup.ids[i];
    const auto [bucket, first, size] = BucketSlots(lookup.layout, id);
    const View held = lookup.held.subview(first, size);
    const RawId* entry = std::ranges::lower_bound(held, id);
    lookup.owned[i] = *entry == id && id != kMchEmpty ? 1 : 0;
    lookup.rows[i] = first + (lookup.owned[i] != 0 ? lookup.slots[entry - lookup.held.begin()]
                                                   : held.size() - 1);
  }
}

}  // namespace embsim::plain
