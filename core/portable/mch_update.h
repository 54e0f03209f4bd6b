#pragma once

#include <cmath>
#include <cstring>

#include "core/ops/collision.h"
#include "core/portable/bisection.h"
#include "core/portable/random.h"
#include "core/portable/unique.h"

// TorchRec sorts all entries by score, and again by id. Here only the newcomers and as many of the
// worst residents are sorted; they meet in pairs, and the winners are merged into the order by id.

namespace embsim::portable {

/// TorchRec's scores, as integers from 0 that are in the same order.
struct MchScore {
  static constexpr std::int64_t kMost31Bits = (std::int64_t{1} << 31) - 1;

  EMBSIM_HOST_DEVICE std::int64_t operator()(std::int64_t count, std::int32_t last_step) const {
    if (policy == MchPolicy::lfu) return count;
    auto distance = static_cast<float>(step - last_step + 1);
    if (exponent != 1) distance = static_cast<float>(pow(double{distance}, exponent));
    const float score = policy == MchPolicy::lru ? distance : static_cast<float>(count) / distance;
    std::int32_t bits = 0;
    memcpy(&bits, &score, sizeof(bits));
    return policy == MchPolicy::lru ? kMost31Bits - bits : bits;
  }

  MchPolicy policy;
  std::int32_t step;
  double exponent;
};

/// The distinct ids of an interval.
struct MchHistory {
  EMBSIM_HOST_DEVICE std::int32_t count(std::int64_t d) const {
    return ends[d] - sum_before(ends, d);
  }
  EMBSIM_HOST_DEVICE std::int32_t last_step(std::int64_t d) const {
    return steps[positions[ends[d] - 1]];
  }

  const RawId* ids;
  const std::int32_t* ends;
  const std::int32_t* positions;
  const std::int32_t* steps;
  std::int64_t size;
};

/// Writes to `places` how many residents have a smaller id than each distinct id of the history.
template <class Launcher>
void place_among_residents(Launcher& launcher, const MchUpdate& update, MchHistory history,
                           std::int32_t* places) {
  const RawId* residents = update.before.ids;
  const auto size = static_cast<std::int32_t>(update.size);
  const int rounds = bits_for(size - 1);
  const auto place_group = [=] EMBSIM_DEVICE(std::int64_t group) {
    constexpr int kWays = Launcher::kInterleaved;
    const std::int64_t first = group * kWays;
    Bisection searches[kWays];  // NOLINT(modernize-avoid-c-arrays)
    for (int w = 0; w < kWays; ++w)
      searches[w] = {history.ids[first + w < history.size ? first + w : first], 0, size};
    bisect(residents, rounds, searches);
    for (int w = 0; w < kWays; ++w) {
      if (first + w < history.size)
        places[first + w] = searches[w].at + (residents[searches[w].at] < searches[w].id ? 1 : 0);
    }
  };
  launcher.for_each(ceil_div<std::int64_t>(history.size, Launcher::kInterleaved), place_group,
                    Launcher::kInterleaved);
}

/// The step for one distinct id of the history. A resident has its count and last step refreshed. A
/// newcomer that passes the filter gets a key that sorts the best first, and the step returns true.
struct MeetResidents {
  static constexpr std::int64_t kNoNewcomer = std::int64_t{1} << 62;

  EMBSIM_HOST_DEVICE bool operator()(std::int64_t d) const {
    const RawId id = history.ids[d];
    const std::int32_t count = history.count(d);
    const std::int32_t at = places[d];
    newcomers.set(d, kNoNewcomer);
    if (id == kMchEmpty || !passes(id, count)) return false;
    if (map.ids[at] == id) {
      map.counts[at] += count;
      map.last_steps[at] = history.last_step(d);
      return false;
    }
    newcomers.keys[d] = (MchScore::kMost31Bits - score(count, history.last_step(d))) << 31 |
                        (MchScore::kMost31Bits - count);
    return true;
  }

  EMBSIM_HOST_DEVICE bool passes(RawId id, std::int32_t count) const {
    if (chance_to_fail == 0) return static_cast<float>(count) > threshold;
    return Random(seed, id).uniform() >= pow(chance_to_fail, static_cast<double>(count));
  }

  MchHistory history;
  MchEntries map;
  MchScore score;
  float threshold;
  double chance_to_fail;  ///< For one lookup in the probabilistic filter; else 0.
  std::uint64_t seed;
  const std::int32_t* places;
  Keyed<> newcomers;
};

struct MchWorkspace {
  /// Waits for the stream, and returns how often the step is true.
  template <class Launcher, class Step>
  std::int64_t count(Launcher& launcher, std::int64_t n, const Step& step) {
    launcher.fill(total.view(), 0);
    launcher.count(n, step, total.view());
    return read_one(launcher, total.view());
  }

  const Backend& backend;
  PairSort<> newcomers{backend};  ///< The distinct ids, to be sorted from the best newcomer on.
  PairSort<> residents{
      backend};  ///< The entries from the last back, to be sorted from the worst on.
  Buffer<std::int32_t> places{backend};        ///< By distinct id: the residents with smaller ids.
  Buffer<Slot> new_slots{backend};             ///< By distinct id: the slot that it has won.
  Buffer<std::int32_t> admitted_by{backend};   ///< By distinct id: the winners up to it.
  Buffer<std::int32_t> evicted_by{backend};    ///< By entry: the losers up to it.
  Buffer<std::int32_t> newcomers_by{backend};  ///< By entry: the winners with smaller ids.
  Buffer<std::int64_t> total{backend, 1};
};

/// Sets the i-th best newcomer against the i-th worst resident, and returns how many newcomers win.
template <class Launcher>
std::int64_t count_winners(Launcher& launcher, const MchUpdate& update, MchScore score,
                           std::int64_t newcomers) {
  auto& scratch = launcher.template workspace<MchWorkspace>();
  const MchEntries map = update.before;
  const std::int64_t last = update.size - 2;  // The entry after this one is always empty.
  const std::int64_t pairs = std::min(newcomers, last + 1);
  if (pairs <= 0) return 0;
  const Keyed<> best = scratch.newcomers.least(launcher, 63, pairs);

  // Residents are listed backwards, since of two with equal scores the later is the worse.
  const Keyed<> scores = scratch.residents.unsorted(last + 1);
  launcher.for_each(last + 1, [=] EMBSIM_DEVICE(std::int64_t i) {
    scores.set(i, score(map.counts[last - i], map.last_steps[last - i]));
  });
  const int bits = score.policy == MchPolicy::lfu ? 63 : 31;
  const Keyed<> worst = scratch.residents.least(launcher, bits, pairs);
  return scratch.count(launcher, pairs, [=] EMBSIM_DEVICE(std::int64_t i) {
    return MchScore::kMost31Bits - (best.keys[i] >> 31) > worst.keys[i];
  });
}

/// Writes `update.after`: the residents that stay and the newcomers that won, in the order of ids.
/// Each of the three counts starts as marks, which a scan turns into how far an entry moves.
template <class Launcher>
void merge_winners(Launcher& launcher, const MchUpdate& update, MchHistory history,
                   std::int64_t winners) {
  auto& scratch = launcher.template workspace<MchWorkspace>();
  const MchEntries before = update.before;
  const MchEntries after = update.after;
  const View<Slot> new_slots = scratch.new_slots.resize(history.size);
  const View<std::int32_t> admitted_by = scratch.admitted_by.resize(history.size);
  const View<std::int32_t> evicted_by = scratch.evicted_by.resize(update.size);
  const View<std::int32_t> newcomers_by = scratch.newcomers_by.resize(update.size);
  for (const auto counts : {admitted_by, evicted_by, newcomers_by}) launcher.fill(counts, 0);

  if (winners > 0) {
    // The best newcomer takes the slot of the best loser.
    const std::int32_t* best = scratch.newcomers.sorted_positions.data();
    const std::int32_t* worst = scratch.residents.sorted_positions.data();
    launcher.for_each(winners, [=] EMBSIM_DEVICE(std::int64_t i) {
      const std::int32_t d = best[i];
      const std::int64_t loser = update.size - 2 - worst[winners - 1 - i];
      new_slots[d] = before.slots[loser];
      admitted_by[d] = 1;
      evicted_by[loser] = 1;
      update.reassigned[i] = {before.slots[loser], history.ids[d], before.ids[loser]};
    });
    launcher.inclusive_sum(admitted_by);
    launcher.inclusive_sum(evicted_by);

    const std::int32_t* places = scratch.places.data();
    launcher.for_each(history.size, [=] EMBSIM_DEVICE(std::int64_t d) {
      const std::int32_t at = places[d];
      if (d + 1 == history.size || places[d + 1] != at) newcomers_by[at] = admitted_by[d];
      if (admitted_by[d] == sum_before(admitted_by.data(), d)) return;
      const std::int64_t to = at - sum_before(evicted_by.data(), at) + admitted_by[d] - 1;
      after.ids[to] = history.ids[d];
      after.slots[to] = new_slots[d];
      after.counts[to] = history.count(d);
      after.last_steps[to] = history.last_step(d);
    });
    launcher.inclusive_max(newcomers_by);
  }

  launcher.for_each(update.size, [=] EMBSIM_DEVICE(std::int64_t at) {
    if (evicted_by[at] != sum_before(evicted_by.data(), at)) return;
    const std::int64_t to = at - evicted_by[at] + newcomers_by[at];
    after.ids[to] = before.ids[at];
    after.slots[to] = before.slots[at];
    after.counts[to] = before.counts[at];
    after.last_steps[to] = before.last_steps[at];
  });
}

/// The count that an id must exceed to pass the filter. It is computed in fp32, as in TorchRec.
inline float filter_threshold(const MchOptions& options, std::int64_t lookups, std::int64_t ids) {
  if (options.filter == MchFilter::average)
    return static_cast<float>(lookups) / static_cast<float>(ids);
  if (options.filter != MchFilter::dynamic) return 0;
  return static_cast<float>(1 / static_cast<double>(ids) * options.threshold_skew_multiplier) *
         static_cast<float>(lookups);
}

template <class Launcher>
std::int64_t mch_update(Stream& stream, const MchUpdate& update) {
  auto& launcher = static_cast<Launcher&>(stream);
  auto& scratch = launcher.template workspace<MchWorkspace>();
  auto& distinct = launcher.template workspace<DistinctIds>();
  const MchOptions& options = update.options;
  const MchScore score{options.policy, update.step, options.decay_exponent};

  const std::int64_t ids = distinct.find(launcher, update.history);
  const MchHistory history{distinct.ids.data(), distinct.ends.data(), distinct.order.data(),
                           update.steps.data(), ids};
  place_among_residents(launcher, update, history, scratch.places.resize(ids).data());

  const float threshold = filter_threshold(options, update.history.size(), ids);
  const double chance_to_fail =
      options.filter == MchFilter::probabilistic ? 1 - options.per_id_probability : 0;
  const MeetResidents meet{history,
                           update.before,
                           score,
                           threshold,
                           chance_to_fail,
                           update.seed,
                           scratch.places.data(),
                           scratch.newcomers.unsorted(ids)};
  const std::int64_t newcomers = scratch.count(launcher, ids, meet);
  const std::int64_t winners = count_winners(launcher, update, score, newcomers);
  merge_winners(launcher, update, history, winners);
  return winners;
}

}  // namespace embsim::portable
