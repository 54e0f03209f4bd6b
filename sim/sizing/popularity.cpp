#include "sim/sizing/popularity.h"

#include <algorithm>
#include <cmath>
#include <optional>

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

/// What each row of some rate is expected to give.
struct Rate {
  Rate(double own, double batches)
      : rate(own),
        uses{std::exp(-own * batches)},
        reach(-uses[0] * std::expm1(-20 * own * batches)) {
    const double odds = std::expm1(rate);
    for (int k = 1; k < std::ssize(uses); ++k)
      uses[k] = uses[k - 1] * odds * std::max(0.0, batches - k + 1) / k;
  }

  double rate;
  RowsByUses uses;  ///< The chances of a use in none, one, two and so on of the trace's batches.
  double reach;     ///< The chance of a first use after the trace, in a run 20 times as long.
};

/// A popularity, and the sums of what its rows are expected to give.
struct Candidate {
  void add(double rows, const Rate& rate) {
    popularity.classes.push_back({rows, rate.rate});
    for (std::size_t k = 0; k < uses.size(); ++k) uses[k] += rows * rate.uses[k];
    reach += rows * rate.reach;
  }

  Popularity popularity;
  RowsByUses uses{};
  double reach = 0;
  double weight = 0;
};

/// The candidates that have so many rows used `twice`, and whose floor has a share of the rows that
/// were used once. They differ in the depth of their power law, in classes.
class Family {
 public:
  Family(const RowsByUses& seen, double batches, double twice, double floor_share)
      : seen_(seen), batches_(batches), twice_(twice), floor_once_(floor_share * seen[1]) {
    const double typical = std::log1p(2 * twice / (seen[1] - floor_once_) / (batches - 1));
    for (int step = -kMostDepth; step <= 0 || rates_.back().rate * batches < 40; ++step)
      rates_.emplace_back(typical * std::exp(kStep * step), batches);
  }

  /// The candidate of some depth, or nothing if that takes more rows than the table has.
  std::optional<Candidate> at(double depth) const {
    const int lowest = kMostDepth - static_cast<int>(std::ceil(depth));
    const double lowest_share = 1 + depth - std::ceil(depth);
    const double fall = bisect(0, 1.25, [&](double tried) {
      const Sums sums = sums_of(lowest, lowest_share, tried);
      return sums.twice + floor_once_ * sums.floor_odds * (batches_ - 1) / 2 < twice_;
    });
    const Sums sums = sums_of(lowest, lowest_share, fall);
    if (sums.unused + floor_once_ / batches_ / std::expm1(rates_[lowest].rate) > seen_[0])
      return std::nullopt;

    Candidate candidate;
    double rows = sums.scale;
    candidate.add(lowest_share * rows, rates_[lowest]);
    for (int c = lowest + 1; c < std::ssize(rates_); ++c) candidate.add(rows *= fall, rates_[c]);
    if (floor_once_ > 0) {
      const Rate floor(std::log1p(sums.floor_odds), batches_);
      candidate.add(floor_once_ / floor.uses[1], floor);
    }
    return candidate;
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
    double unused = 0;
    double once = 0;
    double twice = 0;
    double rows = 1;
    for (int c = lowest; c < std::ssize(rates_) && rows > 1e-30; ++c, rows *= fall) {
      const double own = c == lowest ? lowest_share : rows;
      unused += own * rates_[c].uses[0];
      once += own * rates_[c].uses[1];
      twice += own * rates_[c].uses[2];
    }
    const double scale = (seen_[1] - floor_once_) / once;
    const double floor_unused = std::max(1.0, seen_[0] - scale * unused);
    return {scale, scale * unused, scale * twice,
            std::min(floor_once_ / batches_ / floor_unused, rates_[lowest].rate)};
  }

  RowsByUses seen_;
  double batches_;
  double twice_;
  double floor_once_;
  std::vector<Rate> rates_;  ///< The rate of each class, from the least.
};

/// How well a candidate explains the trace. Besides noise, this allows for the misfit of a simple
/// law, which grows with the distance from the rare rows, and its tails are heavy.
double likelihood_of(const RowsByUses& expected, const RowsByUses& seen, double batches) {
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
  std::vector<Candidate> candidates;
  double total = 0;
  const auto add = [&](std::optional<Candidate> candidate, double prior) {
    if (!candidate) return false;
    total += candidate->weight = prior * likelihood_of(candidate->uses, seen, batches);
    candidates.push_back(std::move(*candidate));
    return true;
  };

  // With fewer rows used twice, even uniform ids would need a taller table (Chao, 1984).
  const double fewest_twice = 1.001 * seen[1] * seen[1] / seen[0] * (batches - 1) / batches / 2;
  for (const double noise : {-1.3, 0.0, 1.3}) {
    const double noisy = (seen[2] + 0.1) * std::exp(noise / std::sqrt(seen[2] + 1));
    // With many more rows used twice than once, the chance of being unused would underflow.
    const double twice = std::min(std::max(fewest_twice, noisy), 10 * seen[1]);
    for (const double floor_share : {0.0, 0.1, 0.25, 0.4, 0.55, 0.7, 0.85, 0.95}) {
      const Family family(seen, batches, twice, floor_share);
      const double prior = (floor_share == 0 ? 0.2 : 0.08) / kMostDepth;
      int depth = 0;
      while (depth <= kMostDepth && add(family.at(depth), prior)) ++depth;
      // The likeliest law beforehand is the one that takes up the whole table.
      if (floor_share > 0 || depth == 0 || depth > kMostDepth) continue;
      const auto fits = [&](double tried) { return family.at(tried).has_value(); };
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
