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
    return ends[d] - (d == 0 ? 0 : ends[d - 1]);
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

/// Writes how many residents have a smaller id than each of the history's.
template <int kWays>
struct PlaceAmongResidents {
  EMBSIM_HOST_DEVICE void operator()(std::int64_t group) const {
    const std::int64_t first = group * kWays;
    Bisection searches[kWays];  // NOLINT(modernize-avoid-c-arrays)
    for (int w = 0; w < kWays; ++w)
      searches[w] = {history.ids[first + w < history.size ? first + w : first], 0, size};
    bisect(residents, rounds, searches);
    for (int w = 0; w < kWays; ++w) {
      if (first + w < history.size)
        places[first + w] = searches[w].at + (residents[searches[w].at] < searches[w].id ? 1 : 0);
    }
  }

  MchHistory history;
  const RawId* residents;
  std::int32_t size;
  int rounds;
  std::int32_t* places;
};

/// Refreshes the residents, and gives each newcomer a key that sorts the best first. True for
/// those.
struct MeetResidents {
  static constexpr std::int64_t kNoNewcomer = std::int64_t{1} << 62;

  EMBSIM_HOST_DEVICE bool operator()(std::int64_t d) const {
    const RawId id = history.ids[d];
    const std::int32_t count = history.count(d);
    const std::int32_t at = places[d];
    numbers[d] = static_cast<std::int32_t>(d);
    keys[d] = kNoNewcomer;
    if (id == kMchEmpty || !passes(id, count)) return false;
    if (map.ids[at] == id) {
      map.counts[at] += count;
      map.last_steps[at] = history.last_step(d);
      return false;
    }
    keys[d] = (MchScore::kMost31Bits - score(count, history.last_step(d))) << 31 |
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
  double chance_to_fail;  ///< Of one lookup, or 0.
  std::uint64_t seed;
  const std::int32_t* places;
  std::int64_t* keys;
  std::int32_t* numbers;
};

/// From the last one that can leave, since of two with equal scores the later is the worse.
struct ScoreResidents {
  EMBSIM_HOST_DEVICE void operator()(std::int64_t i) const {
    keys[i] = score(map.counts[last - i], map.last_steps[last - i]);
    numbers[i] = static_cast<std::int32_t>(i);
  }

  MchEntries map;
  std::int64_t last;
  MchScore score;
  std::int64_t* keys;
  std::int32_t* numbers;
};

/// The i-th best newcomer against the i-th worst resident.
struct NewcomerWins {
  EMBSIM_HOST_DEVICE bool operator()(std::int64_t i) const {
    return MchScore::kMost31Bits - (newcomer_keys[i] >> 31) > resident_scores[i];
  }

  const std::int64_t* newcomer_keys;
  const std::int64_t* resident_scores;
};

/// What moves where. Each count is first a flag or a mark, and then scanned.
struct MchMerge {
  MchHistory history;
  MchEntries before, after;
  const std::int32_t* places;
  Slot* new_slots;             ///< By distinct id.
  std::int32_t* admitted_by;   ///< Up to each distinct id.
  std::int32_t* evicted_by;    ///< Up to each entry.
  std::int32_t* newcomers_by;  ///< Admitted before each entry.

  EMBSIM_HOST_DEVICE static std::int32_t count_before(const std::int32_t* sums, std::int64_t i) {
    return i == 0 ? 0 : sums[i - 1];
  }
};

/// The best newcomer takes the slot of the best loser.
struct HandOverSlots {
  EMBSIM_HOST_DEVICE void operator()(std::int64_t i) const {
    const std::int32_t d = newcomers[i];
    const std::int64_t loser = last - residents[winners - 1 - i];
    merge.new_slots[d] = merge.before.slots[loser];
    merge.admitted_by[d] = 1;
    merge.evicted_by[loser] = 1;
    reassigned[i] = {merge.before.slots[loser], merge.history.ids[d], merge.before.ids[loser]};
  }

  MchMerge merge;
  const std::int32_t* newcomers;
  const std::int32_t* residents;
  std::int64_t last;
  std::int64_t winners;
  Reassignment* reassigned;
};

struct MoveNewcomers : MchMerge {
  EMBSIM_HOST_DEVICE void operator()(std::int64_t d) const {
    const std::int32_t at = places[d];
    if (d + 1 == history.size || places[d + 1] != at) newcomers_by[at] = admitted_by[d];
    if (admitted_by[d] == count_before(admitted_by, d)) return;
    const std::int64_t to = at - count_before(evicted_by, at) + admitted_by[d] - 1;
    after.ids[to] = history.ids[d];
    after.slots[to] = new_slots[d];
    after.counts[to] = history.count(d);
    after.last_steps[to] = history.last_step(d);
  }
};

struct MoveResidents : MchMerge {
  EMBSIM_HOST_DEVICE void operator()(std::int64_t at) const {
    if (evicted_by[at] != count_before(evicted_by, at)) return;
    const std::int64_t to = at - evicted_by[at] + newcomers_by[at];
    after.ids[to] = before.ids[at];
    after.slots[to] = before.slots[at];
    after.counts[to] = before.counts[at];
    after.last_steps[to] = before.last_steps[at];
  }
};

struct MchWorkspace {
  explicit MchWorkspace(const Backend& backend)
      : distinct(backend),
        newcomers(backend),
        residents(backend),
        places(backend),
        new_slots(backend),
        admitted_by(backend),
        evicted_by(backend),
        newcomers_by(backend),
        total(backend, 1) {}

  /// Waits, and returns how often the step is true.
  template <class Launcher, class Step>
  std::int64_t count(Launcher& launcher, std::int64_t n, const Step& step) {
    launcher.fill(total.view(), 0);
    launcher.count(n, step, total.view());
    return read_one(launcher, total);
  }

  static std::int32_t* zeros(Stream& stream, Buffer<std::int32_t>& buffer, std::int64_t size) {
    stream.fill(buffer.resize(size), 0);
    return buffer.data();
  }

  DistinctIds distinct;
  PairSort<MchWorkspace> newcomers, residents;
  Buffer<std::int32_t> places, new_slots, admitted_by, evicted_by, newcomers_by;
  Buffer<std::int64_t> total;
};

/// In fp32, as in TorchRec.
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
  auto& s = launcher.template workspace<MchWorkspace>();
  const MchOptions& options = update.options;
  const MchScore score{options.policy, update.step, options.decay_exponent};
  const std::int64_t ids = s.distinct.find(launcher, update.history);
  const MchHistory history{s.distinct.ids.data(), s.distinct.ends.data(),
                           s.distinct.sort.sorted_values.data(), update.steps.data(), ids};

  constexpr int kWays = Launcher::kInterleaved;
  launcher.for_each(
      ceil_div<std::int64_t>(ids, kWays),
      PlaceAmongResidents<kWays>{history, update.before.ids, static_cast<std::int32_t>(update.size),
                                 bits_for(update.size - 1), s.places.resize(ids).data()},
      /*weight=*/kWays);
  s.newcomers.resize(ids);
  const std::int64_t newcomers = s.count(
      launcher, ids,
      MeetResidents{
          history, update.before, score, filter_threshold(options, update.history.size(), ids),
          options.filter == MchFilter::probabilistic ? 1 - options.per_id_probability : 0,
          update.seed, s.places.data(), s.newcomers.keys.data(), s.newcomers.values.data()});

  const std::int64_t last = update.size - 2;
  std::int64_t winners = 0;
  if (const std::int64_t pairs = std::min(newcomers, last + 1); pairs > 0) {
    s.newcomers.run_for_least(launcher, 63, pairs);
    s.residents.resize(last + 1);
    launcher.for_each(last + 1, ScoreResidents{update.before, last, score, s.residents.keys.data(),
                                               s.residents.values.data()});
    s.residents.run_for_least(launcher, options.policy == MchPolicy::lfu ? 63 : 31, pairs);
    winners = s.count(launcher, pairs,
                      NewcomerWins{s.newcomers.sorted_keys.data(), s.residents.sorted_keys.data()});
  }

  const MchMerge merge{history,
                       update.before,
                       update.after,
                       s.places.data(),
                       s.new_slots.resize(ids).data(),
                       s.zeros(stream, s.admitted_by, ids),
                       s.zeros(stream, s.evicted_by, update.size),
                       s.zeros(stream, s.newcomers_by, update.size)};
  if (winners > 0) {
    launcher.for_each(winners, HandOverSlots{merge, s.newcomers.sorted_values.data(),
                                             s.residents.sorted_values.data(), last, winners,
                                             update.reassigned.data()});
    launcher.inclusive_sum(s.admitted_by.view());
    launcher.inclusive_sum(s.evicted_by.view());
    launcher.for_each(ids, MoveNewcomers{merge});
    launcher.inclusive_max(s.newcomers_by.view());
  }
  launcher.for_each(update.size, MoveResidents{merge});
  return winners;
}

}  // namespace embsim::portable
