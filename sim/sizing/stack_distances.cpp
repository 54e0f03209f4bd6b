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

/// Takes from each distance the spent times after its own, and then spends that. A node is updated
/// as whole vectors, and all levels in one loop, so that waiting on one hides behind the others.
void spend(StackDistances::SpentTimes& spent, View<const std::int32_t> times,
           std::int32_t* distances) {
  constexpr int kFanOut = StackDistances::SpentTimes::kFanOut;
  static constexpr auto kOnesThenZeros = [] {
    std::array<std::int32_t, 2 * std::size_t{kFanOut}> steps{};
    std::fill_n(steps.begin(), kFanOut, 1);
    return steps;
  }();
  constexpr std::int64_t kAhead = 16;
  const hn::CappedTag<std::int32_t, kFanOut> d;
  std::array<std::int32_t*, 8> levels{};
  const std::size_t depth = spent.levels.size();
  for (std::size_t l = 0; l < depth; ++l) levels[l] = spent.levels[l].data();
  std::uint64_t* bits = spent.bits.data();

  for (std::int64_t i = 0; i < times.size(); ++i) {
    if (i + kAhead < times.size()) {
      __builtin_prefetch(bits + times[i + kAhead] / 64, 1);
      if (depth > 0) __builtin_prefetch(levels[0] + times[i + kAhead] / 64, 1);
    }
    const auto time = static_cast<std::uint32_t>(times[i]);
    std::uint32_t at = time / 64;
    auto later = static_cast<std::int32_t>(hwy::PopCount(bits[at] >> time % 64));
    bits[at] |= std::uint64_t{1} << time % 64;
    for (std::size_t l = 0; l < depth; ++l, at /= kFanOut) {
      later += levels[l][at];
      std::int32_t* node = levels[l] + (at - at % kFanOut);
      const std::int32_t* step = &kOnesThenZeros[kFanOut - at % kFanOut];
      for (std::size_t lane = 0; lane < kFanOut; lane += hn::MaxLanes(d)) {
        hn::Store(hn::Add(hn::Load(d, node + lane), hn::LoadU(d, step + lane)), d, node + lane);
      }
    }
    distances[i] -= later;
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

HWY_EXPORT(spend);
HWY_EXPORT(close_gaps);

void StackDistances::add_batch(View<const IdOrdinal> ordinals, IdOrdinal known_ordinals) {
  time_of_ordinal_.resize(known_ordinals);
  if (now_ + ordinals.size() > 64 * std::ssize(spent_.bits)) renumber(ordinals.size());
  times_.resize(ordinals.size());
  distances_.resize(ordinals.size());

  const auto start = static_cast<std::int32_t>(now_);
  std::int32_t* times = times_.data();
  std::int32_t* distances = distances_.data();
  std::int64_t reuses = 0;
  for_each_ordinal(ordinals, time_of_ordinal_, [&](std::int32_t i, std::int32_t& time) {
    const std::int32_t last = times[reuses] = std::exchange(time, start + i);
    distances[reuses] = start + i - last - 1;
    reuses += last != 0 ? 1 : 0;
  });
  now_ += ordinals.size();
  distinct_ids_ += ordinals.size() - reuses;
  if (distinct_ids_ >= std::ssize(by_distance_)) {
    // Each move to more room costs a pass. Past its first huge page, untouched room is free.
    if (std::cmp_greater_equal(distinct_ids_, by_distance_.capacity()))
      by_distance_.reserve((distinct_ids_ >= 1 << 17 && distinct_ids_ < 1 << 20 ? 16 : 2) *
                           (distinct_ids_ + 1));
    by_distance_.resize(distinct_ids_ + 1);
  }
  HWY_DYNAMIC_DISPATCH(spend)(spent_, {times, reuses}, distances);

  constexpr std::int64_t kAhead = 96;
  MissCurve::Counts* counts = by_distance_.data();
  std::int64_t repeats = 0;
  for (std::int64_t i = 0; i < reuses; ++i) {
    if (i + kAhead < reuses) request_line(counts + distances[i + kAhead]);
    counts[distances[i]].all += 1;
    counts[distances[i]].distinct += times[i] < start ? 1 : 0;
    repeats += times[i] < start ? 0 : 1;
  }
  distinct_lookups_ += ordinals.size() - repeats;
  add_milestone(milestones_, {distinct_ids_, distinct_lookups_});
}

/// Closes the gaps that spent times have left, so that memory follows the distinct ids.
void StackDistances::renumber(std::int64_t room) {
  if (!spent_.bits.empty()) HWY_DYNAMIC_DISPATCH(close_gaps)(spent_.bits, time_of_ordinal_);
  now_ = 1 + distinct_ids_;

  constexpr std::int64_t kMostWords = std::numeric_limits<std::int32_t>::max() / 64;
  std::int64_t entries =
      std::min(std::max(8 * (now_ + room), std::ssize(time_of_ordinal_)) / 64 + 1, kMostWords);
  if (64 * entries < now_ + room)
    throw Error("trace", "has too many distinct ids for a curve", "sample them with `max_memory`");
  spent_.bits.assign(entries, 0);
  spent_.levels.clear();
  while (entries > 1) {
    entries = ceil_div<std::int64_t>(entries, SpentTimes::kFanOut);
    spent_.levels.emplace_back(entries * SpentTimes::kFanOut);
  }
}

MissCurve StackDistances::finish() {
  MissCurve curve{std::move(by_distance_), std::move(milestones_)};
  curve.by_rows.resize(distinct_ids_ + 1);
  curve.by_rows.back() = {distinct_ids_, distinct_ids_};
  for (std::int64_t rows = distinct_ids_ - 1; rows >= 0; --rows) {
    curve.by_rows[rows].all += curve.by_rows[rows + 1].all;
    curve.by_rows[rows].distinct += curve.by_rows[rows + 1].distinct;
  }
  *this = {};
  return curve;
}

}  // namespace embsim
#endif
