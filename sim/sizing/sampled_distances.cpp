#include "sim/sizing/sampled_distances.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "core/base/ratio.h"
#include "core/portable/element_math.h"
#include "embsim/error.h"

namespace embsim {
namespace {

constexpr std::int64_t kMostTimes = std::numeric_limits<std::int32_t>::max() / 2;
constexpr double kBinsPerDoubling = 256;

/// Scrambles a number into one from 0 up to `count`.
std::int64_t hash_below(std::uint64_t number, std::int64_t count) {
  return static_cast<std::int64_t>(multiply_high(fmix64(number), count));
}

}  // namespace

SampledDistances::SampledDistances(std::int64_t exact_rows, Row pruned, std::uint64_t seed)
    : exact_rows_(exact_rows), pruned_(pruned), draws_(fmix64(seed)) {}

double SampledDistances::bytes(std::int64_t exact_rows, double rows) {
  // A row of the stack has two times, and each of those a row, a weight, a sum and two slots.
  constexpr double kBytesPerRow = 2 * (8 + 4 + 8 + 2 * 4);
  const double exact = std::clamp(rows, 1.0, static_cast<double>(exact_rows));
  const double stacked = exact * (1 + std::log(std::max(1.0, rows / exact)));
  return kBytesPerRow * stacked + 2 * sizeof(MissCurve::Counts) * exact;
}

std::int32_t& SampledDistances::slot_of(Row row) {
  std::int64_t at = hash_below(row, std::ssize(slots_));
  while (slots_[at] != 0 && rows_[slots_[at]] != row) at = at > 0 ? at - 1 : std::ssize(slots_) - 1;
  return slots_[at];
}

// Rows merge only between batches, so each batch's distinct rows are counted exactly.
void SampledDistances::add_batch(View<const Row> rows) {
  if (now_ + rows.size() > std::ssize(rows_)) make_room(rows.size());
  const std::int32_t start = now_;
  for (const Row row : rows) {
    if (row == pruned_) continue;
    const std::int32_t last = std::exchange(slot_of(row), now_);
    if (last != 0) count_reuse(last, /*is_first_in_batch=*/last < start);
    rows_[now_++] = row;
    ++total_weight_;
    lookups_ += {1, last < start ? 1 : 0};
  }
  add_milestone(milestones_, {total_weight_, lookups_.distinct});
}

void SampledDistances::count_reuse(std::int32_t time, bool is_first_in_batch) {
  const std::int64_t weight = std::exchange(weights_[time], 0);
  std::int64_t distance = total_weight_ + (weight - 1) / 2;
  for (std::int32_t at = time; at > 0; at &= at - 1) distance -= sums_[at];
  for (std::int32_t at = time; at < std::ssize(sums_); at += at & -at) sums_[at] -= weight;
  total_weight_ -= weight;

  const MissCurve::Counts reuses{weight, is_first_in_batch ? weight : 0};
  if (distance < exact_rows_) {
    if (distance >= std::ssize(by_distance_)) by_distance_.resize(distance + 1);
    by_distance_[distance] += reuses;
    return;
  }
  const auto bin =
      static_cast<std::size_t>(kBinsPerDoubling * std::log2(ratio(distance, exact_rows_)));
  if (bin >= far_.size()) far_.resize(bin + 1);
  far_[bin].reuses += reuses;
  far_[bin].variance += static_cast<double>(weight * (weight - 1));
}

/// Thins the stack from its top down, and closes the gaps that reuses have left.
void SampledDistances::merge_neighbours() {
  std::int32_t kept = now_;  // The rows from this time on are done with.
  std::int64_t depth = 0;    // The weight above the row at `kept`.
  for (std::int32_t time = now_ - 1; time > 0; --time) {
    const std::int32_t weight = weights_[time];
    if (weight == 0) continue;
    const std::int64_t above = kept < now_ ? weights_[kept] : 0;
    const std::int64_t both = above + weight;
    if (above > 0 && both * exact_rows_ <= 2 * depth && both <= kMostTimes) {
      if (hash_below(++draws_, both) < weight) rows_[kept] = rows_[time];
      weights_[kept] += weight;
    } else {
      depth += above;
      rows_[--kept] = rows_[time];
      weights_[kept] = weight;
    }
  }
  rows_.erase(rows_.begin() + 1, rows_.begin() + kept);
  weights_.erase(weights_.begin() + 1, weights_.begin() + kept);
  now_ -= kept - 1;
}

void SampledDistances::make_room(std::int64_t lookups) {
  merge_neighbours();
  const std::int64_t times = now_ + std::max<std::int64_t>(now_, lookups);
  if (times > kMostTimes) throw Error("trace", "has a batch of too many ids for a sampled curve");
  // Reserving first keeps the vectors from doubling. Times that are still to come weigh 1.
  rows_.reserve(times);
  rows_.resize(times);
  weights_.resize(now_);
  weights_.reserve(times);
  weights_.resize(times, 1);
  sums_.assign(weights_.begin(), weights_.end());
  for (std::int64_t at = 1; at < times; ++at) {
    if (const std::int64_t parent = at + (at & -at); parent < times) sums_[parent] += sums_[at];
  }
  slots_.assign(2 * times, 0);
  for (std::int32_t time = 1; time < now_; ++time) slot_of(rows_[time]) = time;
}

MissCurve SampledDistances::finish() {
  MissCurve curve{std::move(by_distance_), std::move(milestones_)};
  curve.by_rows.resize(std::min(total_weight_, exact_rows_) + 1);
  MissCurve::Counts misses = lookups_;
  for (MissCurve::Counts& counts : curve.by_rows) misses -= std::exchange(counts, misses);
  if (total_weight_ > exact_rows_) {
    const auto exact_rows = static_cast<double>(exact_rows_);
    curve.sampled.push_back({exact_rows, misses, 0});
    for (double end = 1; const Bin& bin : far_) {
      misses -= bin.reuses;
      curve.sampled.push_back({exact_rows * std::exp2(end++ / kBinsPerDoubling), misses,
                               curve.sampled.back().variance + bin.variance});
    }
  }
  *this = {exact_rows_, pruned_, draws_};
  return curve;
}

}  // namespace embsim
