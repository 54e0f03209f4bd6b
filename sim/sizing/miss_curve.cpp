#include "sim/sizing/miss_curve.h"

#include <algorithm>
#include <cmath>

namespace embsim {
namespace {

/// Interpolates between a sampled curve's estimates.
MissCurve::Estimate estimate_at(const std::vector<MissCurve::Estimate>& sampled, double rows) {
  const auto after = std::ranges::upper_bound(sampled, rows, {}, &MissCurve::Estimate::rows);
  if (after == sampled.begin()) return sampled.front();
  if (after == sampled.end()) return sampled.back();
  const MissCurve::Estimate& before = after[-1];
  const double share = (rows - before.rows) / (after->rows - before.rows);
  const auto between = [&](std::int64_t from, std::int64_t to) -> std::int64_t {
    return from + std::llround(share * static_cast<double>(to - from));
  };
  return {rows,
          {between(before.misses.all, after->misses.all),
           between(before.misses.distinct, after->misses.distinct)},
          after->variance};
}

}  // namespace

MissCurve::Counts MissCurve::misses(std::int64_t rows) const {
  if (rows < std::ssize(by_rows)) return by_rows[rows];
  return sampled.empty() ? by_rows.back() : estimate_at(sampled, static_cast<double>(rows)).misses;
}

// Chance enters twice: in which reuses were counted, and in their distances. A distance is off by
// a share that falls as the root of the exact rows, which matters where the curve is steep.
MissCurve::Counts MissCurve::error(std::int64_t rows) const {
  if (rows < std::ssize(by_rows) || sampled.empty()) return {};
  const Estimate own = estimate_at(sampled, static_cast<double>(rows));
  const double blur = std::max(1.5 / std::sqrt(sampled.front().rows), 0.003);
  const Counts more = estimate_at(sampled, own.rows * (1 - blur)).misses;
  const Counts fewer = estimate_at(sampled, own.rows * (1 + blur)).misses;
  const auto error_of = [&](std::int64_t Counts::*count) -> std::int64_t {
    const std::int64_t shift =
        std::max(more.*count - own.misses.*count, own.misses.*count - fewer.*count);
    return std::llround(std::hypot(2 * std::sqrt(own.variance), static_cast<double>(shift)));
  };
  return {error_of(&Counts::all), error_of(&Counts::distinct)};
}

void add_milestone(std::vector<MissCurve::Milestone>& milestones, MissCurve::Milestone now) {
  const std::int64_t noted = milestones.empty() ? 0 : milestones.back().distinct_ids;
  if (now.distinct_ids > noted + noted / 100) milestones.push_back(now);
}

}  // namespace embsim
