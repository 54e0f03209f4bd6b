#include <algorithm>
#include <utility>

#include "core/portable/mch.h"
#include "reference/simd/bisection.h"
#include "reference/simd/distinct_ids.h"
#include "reference/simd/operators.h"
#include "reference/simd/stream.h"

// TorchRec sorts all entries by score, and again by id. Here only the newcomers and as many of the
// worst residents are sorted; they meet in pairs, and the winners are merged into the order by id.

namespace embsim::simd {
namespace {

using portable::kMost31Bits;
using portable::MchScore;

/// The end of an interval in one bucket.
struct BucketUpdate {
  const MchTable& map;
  int table;
  ConstRawIdView history;     ///< The ids that were looked up in the interval.
  const std::int32_t* steps;  ///< The step of each id in `history`, ascending.
  Row first_slot;
  std::int64_t size;  ///< The entries in `before`, and in `after`.
  MchEntries before;
  MchEntries after;
  Reassignments reassigned;
  std::int64_t written;  ///< The entries of `reassigned` that earlier buckets have written.
};

/// The distinct ids of an interval.
struct DistinctHistory {
  std::int32_t count(std::int64_t d) const { return ends[d] - sum_before(ends, d); }
  std::int32_t last_step(std::int64_t d) const { return steps[positions[ends[d] - 1]]; }

  const RawId* ids;
  const std::int32_t* ends;
  const std::int32_t* positions;
  const std::int32_t* steps;
  std::int64_t size;
};

/// Writes to `places` how many residents have a smaller id than each distinct id of the history.
void place_among_residents(SimdStream& stream, const BucketUpdate& update, DistinctHistory history,
                           std::int32_t* places) {
  const RawId* residents = update.before.ids;
  const auto size = static_cast<std::int32_t>(update.size);
  const int rounds = bits_for(size - 1);
  const auto place_group = [=](std::int64_t group) {
    const std::int64_t first = group * kWays;
    Bisection searches[kWays];
    for (int w = 0; w < kWays; ++w)
      searches[w] = {history.ids[first + w < history.size ? first + w : first], 0, size};
    bisect(residents, rounds, searches);
    for (int w = 0; w < kWays; ++w) {
      if (first + w < history.size)
        places[first + w] = searches[w].at + (residents[searches[w].at] < searches[w].id ? 1 : 0);
    }
  };
  stream.for_each(ceil_div<std::int64_t>(history.size, kWays), place_group, kWays);
}

/// The step for one distinct id of the history. A resident has its count and last step refreshed. A
/// newcomer that passes the filter gets a key that sorts the best first, and the step returns true.
struct MeetResidents {
  static constexpr std::int64_t kNoNewcomer = std::int64_t{1} << 62;

  bool operator()(std::int64_t d) const {
    const RawId id = history.ids[d];
    const std::int32_t count = history.count(d);
    const std::int32_t at = places[d];
    newcomers.set(d, kNoNewcomer);
    if (!admission.passes(id, count)) return false;
    if (map.ids[at] == id) {
      map.counts[at] += count;
      map.last_steps[at] = history.last_step(d);
      return false;
    }
    newcomers.keys[d] =
        (kMost31Bits - score(count, history.last_step(d))) << 31 | (kMost31Bits - count);
    return true;
  }

  DistinctHistory history;
  MchEntries map;
  MchScore score;
  portable::MchAdmission admission;
  const std::int32_t* places;
  Keyed<> newcomers;
};

/// Returns how often the step is true.
template <class Step>
std::int64_t count(SimdStream& stream, std::int64_t n, const Step& step) {
  std::int64_t total = 0;
  stream.count(n, step, {&total, 1});
  return total;
}

/// Sorts as `PairSort::sorted` does, but only the first `count` results are valid.
Keyed<> sort_least(SimdStream& stream, PairSort<>& sort, int bits, std::int64_t count) {
  const std::int64_t size = sort.keys.size();
  stream.sort_least(sort.keys.view(), sort.positions.view(), sort.sorted_keys.resize(size),
                    sort.sorted_positions.resize(size), bits, count);
  return {sort.sorted_keys.data(), sort.sorted_positions.data()};
}

struct MchWorkspace {
  const Backend& backend;
  PairSort<> newcomers{backend};  ///< The distinct ids, to be sorted from the best newcomer on.
  PairSort<> residents{backend};  ///< The entries backwards, to be sorted from the worst on.
  Buffer<std::int32_t> places{backend};        ///< By distinct id: the residents with smaller ids.
  Buffer<Slot> new_slots{backend};             ///< By distinct id: the slot that it has won.
  Buffer<std::int32_t> admitted_by{backend};   ///< By distinct id: the winners up to it.
  Buffer<std::int32_t> evicted_by{backend};    ///< By entry: the losers up to it.
  Buffer<std::int32_t> newcomers_by{backend};  ///< By entry: the winners with smaller ids.
  RawIdBuffer lookups{backend};                ///< A history's ids, by bucket.
  Buffer<std::int32_t> steps{backend};         ///< The step of each of `lookups`.
  Buffer<std::int64_t> next_lookups{backend};  ///< By bucket: where its next lookup goes.
};

/// Sets the i-th best newcomer against the i-th worst resident, and returns how many newcomers win.
std::int64_t count_winners(SimdStream& stream, const BucketUpdate& update, std::int64_t newcomers) {
  auto& scratch = stream.workspace<MchWorkspace>();
  const MchScore score(update.map);
  const MchEntries map = update.before;
  const std::int64_t last = update.size - 2;  // The entry after this one is always empty.
  const std::int64_t pairs = std::min(newcomers, last + 1);
  if (pairs <= 0) return 0;
  const Keyed<> best = sort_least(stream, scratch.newcomers, 63, pairs);

  // Residents are listed backwards, since of two with equal scores the later is the worse.
  const Keyed<> scores = scratch.residents.unsorted(last + 1);
  stream.for_each(last + 1, [=](std::int64_t i) {
    scores.set(i, score(map.counts[last - i], map.last_steps[last - i]));
  });
  const int bits = update.map.options.policy == MchPolicy::lfu ? 63 : 31;
  const Keyed<> worst = sort_least(stream, scratch.residents, bits, pairs);
  return count(stream, pairs,
               [=](std::int64_t i) { return kMost31Bits - (best.keys[i] >> 31) > worst.keys[i]; });
}

/// Writes `update.after`: the residents that stay and the newcomers that won, in the order of ids.
/// Each of the three counts starts as marks, which a scan turns into how far an entry moves.
void merge_winners(SimdStream& stream, const BucketUpdate& update, DistinctHistory history,
                   std::int64_t winners) {
  auto& scratch = stream.workspace<MchWorkspace>();
  const MchEntries before = update.before;
  const MchEntries after = update.after;
  const View<Slot> new_slots = scratch.new_slots.resize(history.size);
  const View<std::int32_t> admitted_by = scratch.admitted_by.resize(history.size);
  const View<std::int32_t> evicted_by = scratch.evicted_by.resize(update.size);
  const View<std::int32_t> newcomers_by = scratch.newcomers_by.resize(update.size);
  for (const auto counts : {admitted_by, evicted_by, newcomers_by}) stream.fill(counts, 0);

  if (winners > 0) {
    // The best newcomer takes the slot of the best loser.
    const std::int32_t* best = scratch.newcomers.sorted_positions.data();
    const std::int32_t* worst = scratch.residents.sorted_positions.data();
    stream.for_each(winners, [=](std::int64_t i) {
      const std::int32_t d = best[i];
      const std::int64_t loser = update.size - 2 - worst[winners - 1 - i];
      new_slots[d] = before.slots[loser];
      admitted_by[d] = 1;
      evicted_by[loser] = 1;
      update.reassigned.set(update.written + i, update.table,
                            update.first_slot + before.slots[loser], history.ids[d],
                            before.ids[loser]);
    });
    stream.inclusive_sum(admitted_by);
    stream.inclusive_sum(evicted_by);

    const std::int32_t* places = scratch.places.data();
    stream.for_each(history.size, [=](std::int64_t d) {
      const std::int32_t at = places[d];
      if (d + 1 == history.size || places[d + 1] != at) newcomers_by[at] = admitted_by[d];
      if (admitted_by[d] == sum_before(admitted_by.data(), d)) return;
      const std::int64_t to = at - sum_before(evicted_by.data(), at) + admitted_by[d] - 1;
      after.ids[to] = history.ids[d];
      after.slots[to] = new_slots[d];
      after.counts[to] = history.count(d);
      after.last_steps[to] = history.last_step(d);
    });
    stream.inclusive_max(newcomers_by);
  }

  stream.for_each(update.size, [=](std::int64_t at) {
    if (evicted_by[at] != sum_before(evicted_by.data(), at)) return;
    const std::int64_t to = at - evicted_by[at] + newcomers_by[at];
    after.ids[to] = before.ids[at];
    after.slots[to] = before.slots[at];
    after.counts[to] = before.counts[at];
    after.last_steps[to] = before.last_steps[at];
  });
}

/// Updates a bucket, and returns how many slots it reassigned.
std::int64_t update_bucket(SimdStream& stream, const BucketUpdate& update) {
  if (update.history.empty()) {
    std::copy_n(update.before.ids, update.size, update.after.ids);
    std::copy_n(update.before.slots, update.size, update.after.slots);
    std::copy_n(update.before.counts, update.size, update.after.counts);
    std::copy_n(update.before.last_steps, update.size, update.after.last_steps);
    return 0;
  }
  auto& scratch = stream.workspace<MchWorkspace>();
  auto& distinct = stream.workspace<DistinctIds>();
  const MchScore score(update.map);
  const std::int64_t ids = distinct.find(stream, update.history);
  const DistinctHistory history{distinct.ids.data(), distinct.ends.data(), distinct.order.data(),
                                update.steps, ids};
  place_among_residents(stream, update, history, scratch.places.resize(ids).data());

  const MeetResidents meet{history,
                           update.before,
                           score,
                           {update.map, update.history.size(), ids},
                           scratch.places.data(),
                           scratch.newcomers.unsorted(ids)};
  const std::int64_t winners = count_winners(stream, update, count(stream, ids, meet));
  merge_winners(stream, update, history, winners);
  return winners;
}

/// A map's history with each bucket's lookups together, and still in order.
MchHistory by_bucket(SimdStream& stream, const MchTable& map) {
  const MchHistory history = map.history;
  if (map.layout.own_buckets == 1) return history;
  auto& scratch = stream.workspace<MchWorkspace>();
  MchHistory sorted = history;
  sorted.ids = scratch.lookups.resize(history.totals->size).data();
  sorted.steps = scratch.steps.resize(history.totals->size).data();
  const View<std::int64_t> next = scratch.next_lookups.resize(map.layout.own_buckets);
  for (int b = 0; b < next.size(); ++b)
    next[b] = b == 0 ? 0 : next[b - 1] + history.buckets[b - 1].size;
  for (std::int64_t i = 0; i < scratch.lookups.size(); ++i) {
    const std::int64_t to = next[map.layout.own_bucket_of(history.ids[i])]++;
    sorted.ids[to] = history.ids[i];
    sorted.steps[to] = history.steps[i];
  }
  return sorted;
}

MchEntries entries_from(const MchEntries& all, std::int64_t first) {
  return {all.ids + first, all.slots + first, all.counts + first, all.last_steps + first};
}

}  // namespace

std::int64_t mch_update(Stream& stream, std::span<const MchTable> maps,
                        const Reassignments& reassigned) {
  auto& simd = static_cast<SimdStream&>(stream);
  std::int64_t written = 0;
  for (int table = 0; table < std::ssize(maps); ++table) {
    const MchTable& map = maps[table];
    if (!map.is_due) continue;
    const MchHistory history = by_bucket(simd, map);
    std::int64_t at = 0;
    for (int b = 0; b < map.layout.own_buckets; ++b) {
      const std::int64_t lookups = std::exchange(history.buckets[b].size, 0);
      const Row first = map.layout.first_slot(map.layout.first_bucket + b);
      written += update_bucket(simd, {map,
                                      table,
                                      {history.ids + at, lookups},
                                      history.steps + at,
                                      first,
                                      map.layout.slots.size(map.layout.first_bucket + b),
                                      entries_from(map.entries, first),
                                      entries_from(map.updated, first),
                                      reassigned,
                                      written});
      at += lookups;
    }
    history.totals->size = 0;
    simd.for_each(ceil_div<std::int64_t>(map.layout.rows(), kFenceSpacing),
                  [&](std::int64_t k) { map.fences[k] = map.updated.ids[k * kFenceSpacing]; });
  }
  return written;
}

}  // namespace embsim::simd
