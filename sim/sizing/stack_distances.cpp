#include "sim/sizing/stack_distances.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "core/portable/element_math.h"
#include "core/portable/prefetch.h"
#include "embsim/error.h"
#include "sim/policies/for_each_ordinal.h"
#include "sim/sizing/bit_ranks.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "sim/sizing/stack_distances.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace embsim::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using SpentTimes = StackDistances::SpentTimes;
using Reuse = StackDistances::Reuse;

constexpr int kFanOut = SpentTimes::kFanOut;

/// Counts one more spent time under an entry of a level, and returns those under its later
/// siblings. The earlier siblings are updated as whole vectors.
HWY_INLINE std::int32_t spend_under(std::int32_t* level, std::uint32_t entry) {
  alignas(64) static constexpr auto kOnesBefore = [] {
    std::array<std::array<std::int32_t, kFanOut>, kFanOut> steps{};
    for (int ones = 0; ones < kFanOut; ++ones) std::fill_n(steps[ones].begin(), ones, 1);
    return steps;
  }();
  const hn::CappedTag<std::int32_t, kFanOut> d;
  const std::int32_t later = level[entry];
  std::int32_t* node = level + (entry - entry % kFanOut);
  const std::int32_t* step = kOnesBefore[entry % kFanOut].data();
  for (std::size_t lane = 0; lane < kFanOut; lane += hn::MaxLanes(d))
    hn::Store(hn::Add(hn::Load(d, node + lane), hn::Load(d, step + lane)), d, node + lane);
  return later;
}

/// Spends a time in the lowest `depth` levels, and returns the later times that they have as spent.
HWY_INLINE std::int32_t spend(std::uint64_t* bits, std::int32_t* const* levels, std::size_t depth,
                              std::uint32_t time) {
  std::uint32_t entry = time / 64;
  auto later = static_cast<std::int32_t>(hwy::PopCount(bits[entry] >> time % 64));
  bits[entry] |= std::uint64_t{1} << time % 64;
#pragma GCC unroll 7
  for (std::size_t l = 0; l < depth; ++l, entry /= kFanOut) later += spend_under(levels[l], entry);
  return later;
}

/// Spends the times of a run's reuses, and counts their distances. A reuse is distinct if its time
/// is before `batch_start`. The levels above a period learn of all its `near` reuses at once, so
/// `since` of each `far` one must leave out the near ones before it.
void count_reuses(SpentTimes& spent, View<Reuse> near, View<Reuse> far, std::int32_t batch_start,
                  StackDistances::Histogram& histogram) {
  constexpr std::int64_t kAhead = 16;
  constexpr std::int64_t kBehind = 32;
  std::array<std::int32_t*, 8> levels{};
  const std::size_t depth = spent.levels.size();
  for (std::size_t l = 0; l < depth; ++l) levels[l] = spent.levels[l].data();
  std::uint64_t* bits = spent.bits.data();
  const auto count = [&](std::int32_t time, std::int32_t distance) {
    histogram.add(distance, time < batch_start);
  };

  for (auto& [time, since] : near)
    since -= spend(bits, levels.data(), SpentTimes::kNearLevels, time);
  for (const auto [time, distance] : near) count(time, distance);

  // Each distance is counted a little later, so that its entry arrives while others are found.
  for (std::int64_t i = 0; i < far.size() + kBehind; ++i) {
    if (i + kAhead < far.size()) {
      __builtin_prefetch(bits + far[i + kAhead].time / 64, 1);
      __builtin_prefetch(levels[0] + far[i + kAhead].time / 64, 1);
    }
    if (i < far.size()) {
      far[i].since -= spend(bits, levels.data(), depth, far[i].time);
      request_line(&histogram.narrow[far[i].since]);
    }
    if (i >= kBehind) count(far[i - kBehind].time, far[i - kBehind].since);
  }

  if (near.empty()) return;
  std::uint32_t entry = near[0].time / SpentTimes::kPeriod;
  for (std::size_t l = SpentTimes::kNearLevels; l < depth; ++l, entry /= kFanOut) {
    for (std::uint32_t earlier = entry - entry % kFanOut; earlier < entry; ++earlier)
      levels[l][earlier] += static_cast<std::int32_t>(near.size());
  }
}

/// Takes from each time the spent times before it. An unused ordinal's 0 stays, without a branch.
/// This is compiled for each target so as to count bits with the processor's own instruction.
void close_gaps(const HugeVector<std::uint64_t>& spent_bits, HugeVector<std::int32_t>& times) {
  const BitRanks spent(spent_bits);
  for (std::int32_t& time : times) time -= static_cast<std::int32_t>(spent.before(time));
}

}  // namespace embsim::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embsim {

HWY_EXPORT(count_reuses);
HWY_EXPORT(close_gaps);

void StackDistances::add_batch(View<const IdOrdinal> ordinals, IdOrdinal known_ordinals) {
  time_of_ordinal_.resize(known_ordinals);
  if (now_ + ordinals.size() > 64 * std::ssize(spent_.bits)) renumber(ordinals.size());
  const auto count = static_cast<std::int32_t>(ordinals.size());
  for (std::int32_t first = 0, end = 0; first < count; first = end) {
    const auto left =
        static_cast<std::int32_t>(SpentTimes::kPeriod - (now_ + first) % SpentTimes::kPeriod);
    end = first + std::min(left, count - first);
    add_run(ordinals, first, end);
  }
  now_ += count;
  add_milestone(milestones_, {distinct_ids_, distinct_lookups_});
}

void StackDistances::add_run(View<const IdOrdinal> ordinals, std::int32_t first, std::int32_t end) {
  const auto start = static_cast<std::int32_t>(now_);
  const std::int32_t period_start =
      std::max(1, (start + first) / SpentTimes::kPeriod * SpentTimes::kPeriod);
  near_.resize(std::max<std::size_t>(near_.size(), end - first));
  far_.resize(near_.size());
  Reuse* near = near_.data();
  Reuse* far = far_.data();
  std::int32_t nears = 0;
  std::int32_t fars = 0;
  std::int32_t distinct = 0;
  for_each_ordinal(ordinals, first, end, time_of_ordinal_, [&](std::int32_t i, std::int32_t& time) {
    const std::int32_t last = std::exchange(time, start + i);
    const std::int32_t since = start + i - last - 1;
    const std::int32_t is_near = last >= period_start ? 1 : 0;
    near[nears] = {last, since};
    far[fars] = {last, since - nears};
    nears += is_near;
    fars += (last != 0 ? 1 : 0) - is_near;
    distinct += last < start ? 1 : 0;
  });
  distinct_lookups_ += distinct;
  distinct_ids_ += end - first - nears - fars;
  histogram_.narrow.resize(distinct_ids_);
  HWY_DYNAMIC_DISPATCH(count_reuses)(spent_, {near, nears}, {far, fars}, start, histogram_);
}

/// Closes the gaps that spent times have left, so that memory follows the distinct ids.
void StackDistances::renumber(std::int64_t room) {
  if (!spent_.bits.empty()) HWY_DYNAMIC_DISPATCH(close_gaps)(spent_.bits, time_of_ordinal_);
  now_ = 1 + distinct_ids_;

  constexpr std::int64_t kMostWords = std::numeric_limits<std::int32_t>::max() / 64;
  std::int64_t entries =
      std::min(std::max(8 * (now_ + room), 4 * std::ssize(time_of_ordinal_)) / 64 + 1, kMostWords);
  if (64 * entries < now_ + room)
    throw Error("trace", "has too many distinct ids for a curve", "sample them with `max_memory`");
  spent_.bits.assign(entries, 0);
  spent_.levels.clear();
  while (entries > 1 || spent_.levels.size() < SpentTimes::kNearLevels) {
    entries = ceil_div<std::int64_t>(entries, SpentTimes::kFanOut);
    spent_.levels.emplace_back(entries * SpentTimes::kFanOut);
  }
}

MissCurve StackDistances::finish() {
  time_of_ordinal_ = HugeVector<std::int32_t>();  // This makes room for the curve.
  MissCurve curve{HugeVector<MissCurve::Counts>(distinct_ids_ + 1), std::move(milestones_)};
  for (const auto& [distance, counts] : histogram_.carried) curve.by_rows[distance] = counts;
  MissCurve::Counts misses = curve.by_rows.back() = {distinct_ids_, distinct_ids_};
  for (std::int64_t rows = distinct_ids_ - 1; rows >= 0; --rows) {
    misses += Histogram::widened(histogram_.narrow[rows]);
    misses += curve.by_rows[rows];
    curve.by_rows[rows] = misses;
  }
  *this = {};
  return curve;
}

}  // namespace embsim
#endif
