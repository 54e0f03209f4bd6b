#include "sim/sizing/popularity.h"

#include <algorithm>
#include <cmath>

// The rows that a trace used once or twice tell of those that it never used (Good and Toulmin,
// 1956), but only for about as long again as the trace lasted. To see further, this weighs some
// hundreds of candidates. In each, the rows' rates follow a power law down to a least rate, and the
// rest of the table may lie below that, at one rate: the floor. That covers uniform ids, Zipf's
// law, hot and cold rows, and tables that are mostly unused. Every candidate has as many rows used
// once and about as many used twice as the trace, and no more rows than the table. Its weight is
// how well it foretells the rows that were used more often. The guesses are quantiles by weight.

namespace embsim {
namespace {

/// The logarithm of the ratio between the rates of neighbouring classes.
constexpr double kStep = 0.25;
/// The most classes that a power law has below the rate of the typical rare row.
constexpr int kMostDepth = 48;

/// Finds where a condition that holds at `from` stops holding on the way to `to`.
double bisect(double from, double to, const auto& holds) {
  for (int round = 0; round < 14; ++round) {
    const double middle = (from + to) / 2;
    (holds(middle) ? from : to) = middle;
  }
  return from;
}

/// The chances that a row of some rate is used in none, one, two and so on of the batches.
RowsByUses chances_of(double rate, double batches) {
  RowsByUses chances{std::exp(-rate * batches)};
  const double odds = std::expm1(rate);
  for (int k = 1; k < std::ssize(chances); ++k)
    chances[k] = chances[k - 1] * odds * std::max(0.0, batches - k + 1) / k;
  return chances;
}

/// The candidates that have so many rows used `twice`, and whose floor has a share of the rows that
/// were used once. They differ in the depth of their power law, in classes.
class Family {
 public:
  Family(const RowsByUses& seen, double batches, double twice, double floor_share)
      : seen_(seen), batches_(batches), twice_(twice), floor_once_(floor_share * seen[1]) {
    const double typical = std::log1p(2 * twice / (seen[1] - floor_once_) / (batches - 1));
    for (int step = -kMostDepth; step <= 0 || rates_.back() * batches < 40; ++step) {
      rates_.push_back(typical * std::exp(kStep * step));
      chances_.push_back(chances_of(rates_.back(), batches));
    }
  }

  /// The candidate of some depth, or no classes if that takes more rows than the table has.
  Popularity at(double depth) const {
    const int lowest = kMostDepth - static_cast<int>(std::ceil(depth));
    const double lowest_share = 1 + depth - std::ceil(depth);
    const double fall = bisect(0, 1.25, [&](double tried) {
      const Sums sums = sums_of(lowest, lowest_share, tried);
      return sums.twice + floor_once_ * sums.floor_odds * (batches_ - 1) / 2 < twice_;
    });
    const Sums sums = sums_of(lowest, lowest_share, fall);
    if (sums.unused + floor_once_ / batches_ / std::expm1(rates_[lowest]) > seen_[0]) return {};

    Popularity popularity;
    double rows = sums.scale;
    for (int c = lowest; c < std::ssize(rates_); ++c, rows *= fall)
      popularity.classes.push_back({c == lowest ? lowest_share * rows : rows, rates_[c]});
    if (floor_once_ > 0) {
      const double rate = std::log1p(sums.floor_odds);
      popularity.classes.push_back({floor_once_ / chances_of(rate, batches_)[1], rate});
    }
    return popularity;
  }

 private:
  /// What a power law gives, once it is scaled to have its share of the rows used once.
  struct Sums {
    double scale;
    double unused;
    double twice;
    double floor_odds;  ///< The odds that a batch uses a given row of the floor.
  };

  /// Each class has `fall` times the rows of the one below. The lowest has only a share of its own.
  Sums sums_of(int lowest, double lowest_share, double fall) const {
    std::array<double, 3> uses{};
    for (int c = static_cast<int>(rates_.size()) - 1; c >= lowest; --c) {
      for (int k = 0; k < std::ssize(uses); ++k)
        uses[k] = fall * uses[k] + (c == lowest ? lowest_share : 1) * chances_[c][k];
    }
    const double scale = (seen_[1] - floor_once_) / uses[1];
    const double floor_unused = std::max(1.0, seen_[0] - scale * uses[0]);
    return {scale, scale * uses[0], scale * uses[2],
            std::min(floor_once_ / batches_ / floor_unused, rates_[lowest])};
  }

  RowsByUses seen_;
  double batches_;
  double twice_;
  double floor_once_;
  std::vector<double> rates_;  ///< The rate of each class, from the least.
  std::vector<RowsByUses> chances_;
};

/// How well a popularity explains the trace. Besides noise, it allows for the misfit of a simple
/// law, which grows with the distance from the rare rows, and its tails are heavy.
double likelihood_of(const Popularity& popularity, const RowsByUses& seen, double batches) {
  RowsByUses expected{};
  for (const auto [rows, rate] : popularity.classes) {
    const RowsByUses chances = chances_of(rate, batches);
    for (std::size_t k = 0; k < expected.size(); ++k) expected[k] += rows * chances[k];
  }
  double squares = 0;
  for (int k = 2; k < std::ssize(seen) && k < batches; ++k) {
    const double mean = (expected[k] + seen[k]) / 2;
    const double misfit = 0.015 * (k - 2) * std::sqrt(k - 2) * mean;
    squares += std::pow(expected[k] - seen[k], 2) / (1 + mean + misfit * misfit);
  }
  return std::pow(1 + squares / 16, -8);
}

}  // namespace

double Popularity::misses(double batches) const {
  double misses = 0;
  for (const auto [rows, rate] : classes)
    misses -= rows * std::expm1(-rate) * std::exp(-rate * batches);
  return misses;
}

Guesses<Popularity> fit_popularity(RowsByUses seen, double batches) {
  if (seen[0] < 1 || seen[1] < 1) return {};
  struct Candidate {
    Popularity popularity;
    double weight;
    double reach;  ///< The rows that a run 20 times as long as the trace would add.
  };
  std::vector<Candidate> candidates;
  double total = 0;
  const auto add = [&](Popularity popularity, double prior) {
    const double weight = prior * likelihood_of(popularity, seen, batches);
    double reach = 0;
    for (const auto [rows, rate] : popularity.classes)
      reach -= rows * std::exp(-rate * batches) * std::expm1(-20 * rate * batches);
    candidates.push_back({std::move(popularity), weight, reach});
    total += weight;
  };

  // With fewer rows used twice, even uniform ids would need a taller table (Chao, 1984).
  const double fewest_twice = 1.001 * seen[1] * seen[1] / seen[0] * (batches - 1) / batches / 2;
  for (const double noise : {-1.3, 0.0, 1.3}) {
    const double twice =
        std::max(fewest_twice, (seen[2] + 0.1) * std::exp(noise / std::sqrt(seen[2] + 1)));
    for (const double floor_share : {0.0, 0.1, 0.25, 0.4, 0.55, 0.7, 0.85, 0.95}) {
      const Family family(seen, batches, twice, floor_share);
      const double prior = (floor_share == 0 ? 0.2 : 0.08) / kMostDepth;
      int depth = 0;
      for (; depth <= kMostDepth; ++depth) {
        Popularity popularity = family.at(depth);
        if (popularity.classes.empty()) break;
        add(std::move(popularity), prior);
      }
      // The likeliest law beforehand is the one that takes up the whole table.
      if (floor_share > 0 || depth == 0 || depth > kMostDepth) continue;
      const auto fits = [&](double tried) { return !family.at(tried).classes.empty(); };
      add(family.at(bisect(depth - 1, depth, fits)), 1);
    }
  }

  std::ranges::sort(candidates, {}, &Candidate::reach);
  Guesses<Popularity> guesses;
  const Guesses<double> quantiles{{0.03, 0.5, 0.97}};
  for (const Guess guess : kGuesses) {
    double below = 0;
    const auto found = std::ranges::find_if(candidates, [&](const Candidate& candidate) {
      return (below += candidate.weight) >= quantiles[guess] * total;
    });
    if (found != candidates.end()) guesses[guess] = found->popularity;
  }
  return guesses;
}

}  // namespace embsim
