#include "sim/sizing/footprint.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "sim/sizing/footprint.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace embsim::HWY_NAMESPACE {

/// Fibonacci hashing. Adding 1 keeps row 0, which is often the hottest, from being in every sample.
inline bool is_sampled(Row row, int halvings) {
  return (static_cast<std::uint64_t>(row) + 1) * 0x9e3779b97f4a7c15 <= ~std::uint64_t{0} >>
         halvings;
}

/// Copies the rows that are in a sample which has been halved so often, and returns their count.
/// The compiler makes vectors of the loop that marks them, and few marks are then left to follow.
std::size_t choose_sampled(View<const Row> rows, int halvings, Row* chosen) {
  std::size_t count = 0;
  for (std::int64_t first = 0; first < rows.size(); first += 64) {
    const auto run = static_cast<std::uint64_t>(std::min<std::int64_t>(64, rows.size() - first));
    const Row* own = rows.data() + first;
    std::uint64_t marks = 0;
    for (std::uint64_t i = 0; i < run; ++i)
      marks |= static_cast<std::uint64_t>(is_sampled(own[i], halvings)) << i;
    for (; marks != 0; marks &= marks - 1) chosen[count++] = own[std::countr_zero(marks)];
  }
  return count;
}

}  // namespace embsim::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embsim {

HWY_EXPORT(choose_sampled);

namespace {

/// The most rows in a sample, which just fit a hash table of 2^16 slots.
constexpr std::size_t kMostSampled = 56'000;
/// A window of so many batches is as good as endless.
constexpr double kEndless = 1e15;
/// The relative error that is allowed for, once extrapolation has taken away nearly all misses.
constexpr double kDoubt = 0.2;

/// Windows have a bin each up to 16 batches, and then 8 bins to a doubling.
int bin_of(std::uint32_t batches) {
  const int shift = std::max(0, static_cast<int>(std::bit_width(batches)) - 4);
  return 8 * shift + static_cast<int>(batches >> shift);
}

double start_of(int bin) { return bin < 16 ? bin : std::ldexp(8 + bin % 8, bin / 8 - 1); }

/// The rows that a window gains as it grows by so many batches, while its misses fall evenly.
double gain(double batches, double misses_before, double misses_after) {
  return batches * misses_before + (batches - 1) / 2 * (misses_after - misses_before);
}

}  // namespace

double Footprint::rows(double batches, Guess guess) const { return at(batches, guess).rows; }
double Footprint::misses(double batches, Guess guess) const { return at(batches, guess).misses; }

Footprint::Point Footprint::at(double batches, Guess guess) const {
  const std::vector<Point>& points = points_[guess];
  const auto after = std::ranges::upper_bound(points, batches, {}, &Point::batches);
  if (after == points.begin()) return {};
  const Point& before = after[-1];
  if (after == points.end()) return before;
  const double share = (batches - before.batches) / (after->batches - before.batches);
  return {batches, std::lerp(before.rows, after->rows, share),
          std::lerp(before.misses, after->misses, share)};
}

FootprintCounter::FootprintCounter(std::int64_t height, Row pruned)
    : height_(static_cast<double>(height)), pruned_(pruned) {}

double FootprintCounter::bytes(double rows) {
  return std::min(2 * rows, 1.2 * kMostSampled) * sizeof(decltype(sample_)::value_type);
}

void FootprintCounter::add_batch(View<const Row> rows) {
  add(rows);
  end_batch();
}

void FootprintCounter::add(View<const Row> rows) {
  bins_.resize(bin_of(batches_) + 1);
  bins_.back().lookups += static_cast<double>(rows.size());
  std::array<Row, 1024> chosen;
  for (std::int64_t next = 0; next < rows.size(); next += std::ssize(chosen)) {
    const View<const Row> run(rows.data() + next, std::min(std::ssize(chosen), rows.size() - next));
    const std::size_t count = HWY_DYNAMIC_DISPATCH(choose_sampled)(run, halvings_, chosen.data());
    for (std::size_t i = 0; i < std::min<std::size_t>(count, 8); ++i) sample_.prefetch(chosen[i]);
    const double weight = std::ldexp(1.0, halvings_);
    for (std::size_t i = 0; i < count; ++i) {
      if (i + 8 < count) sample_.prefetch(chosen[i + 8]);
      const Row row = chosen[i];
      if (row == pruned_) continue;
      Uses& uses = sample_.try_emplace(row, Uses{batches_}).first->second;
      uses.lookups += uses.lookups < std::numeric_limits<std::int32_t>::max() ? 1 : 0;
      if (uses.last_batch == batches_) continue;
      bins_[bin_of(batches_ - uses.last_batch - 1)].rows += weight;
      uses.last_batch = batches_;
      ++uses.batches;
    }
    if (sample_.size() <= kMostSampled) continue;
    ++halvings_;
    absl::erase_if(sample_, [&](const auto& entry) {
      return !HWY_STATIC_DISPATCH(is_sampled)(entry.first, halvings_);
    });
  }
}

/// The windows that enough of the trace's lookups have before them. Batches count by
/// their lookups, so that a short one at the end does no harm.
std::vector<Footprint::Point> FootprintCounter::measured() const {
  std::vector<Bin> from(bins_.size());
  std::inclusive_scan(bins_.rbegin(), bins_.rend(), from.rbegin(), [](Bin a, Bin b) {
    return Bin{a.rows + b.rows, a.lookups + b.lookups};
  });
  const double lookups = from.front().lookups;
  std::vector<Footprint::Point> points{{0, 0, std::min(height_, from.front().rows / batches_)}};
  for (int bin = 1; bin < std::ssize(from) && from[bin].lookups >= kLeastMeasuredShare * lookups;
       ++bin) {
    const Footprint::Point last = points.back();
    const double misses =
        std::min(last.misses, from[bin].rows / batches_ * lookups / from[bin].lookups);
    const double rows = last.rows + gain(start_of(bin) - last.batches, last.misses, misses);
    points.push_back({start_of(bin), std::min(rows, height_), misses});
  }
  return points;
}

/// A few batches cannot tell rows apart by how many of them use each, so lookups count instead, as
/// if each were a batch of its own.
Guesses<Popularity> FootprintCounter::popularity() const {
  const bool by_lookups = batches_ < 5;
  const double slices = by_lookups ? 1e6 : 1;
  RowsByUses rows{std::ldexp(height_, -halvings_) - static_cast<double>(sample_.size())};
  for (const auto& [row, uses] : sample_) {
    const std::int32_t count = by_lookups ? uses.lookups : uses.batches;
    if (count < std::ssize(rows)) ++rows[count];
  }
  Guesses<Popularity> guesses = fit_popularity(rows, slices * batches_);
  for (Popularity& guess : guesses.values) {
    for (Popularity::Class& own : guess.classes)
      own = {std::ldexp(own.rows, halvings_), own.rate * slices};
  }
  return guesses;
}

/// The share of the popular rows that give way to others in each batch. A row has come or gone if
/// its uses lie too close together for chance, and has stayed if it has so many that this would
/// show. Each row counts by the batches from its first use to its last.
Guesses<double> FootprintCounter::turnover() const {
  const double batches = batches_;
  double stayed = 0;
  double passed = 0;
  for (const auto& [row, uses] : sample_) {
    const double span = uses.last_batch - uses.first_batch + 1;
    // Lookups that come in bursts are not evidence one by one.
    const double evidence = uses.batches == span ? uses.lookups : uses.batches;
    if (span < 2 || evidence < 3) continue;
    if ((evidence - 2) * std::log(batches / span) > 14) {
      passed += span;
    } else if (evidence >= 48) {
      stayed += span;
    }
  }
  // Sums of whole numbers are exact, so the hash table's order cannot change them.
  stayed /= batches;
  passed /= batches;
  const auto rate = [&](double gone) { return std::log1p(gone / (stayed + 1)) / batches; };
  return {{rate(passed / 2), rate(passed), rate(2 * passed + 1)}};
}

// Past the measured windows, the misses fall as the rows' popularity says. Under turnover, a longer
// window spares only the rows that were popular so long ago, and the rest stay as `renewed` misses.
// Those fall only as the window comes to cover the table.
Footprint FootprintCounter::finish() const {
  Footprint footprint;
  if (sample_.empty()) return footprint;
  const std::vector<Footprint::Point> known = measured();
  const Footprint::Point& start = known.back();
  const Guesses<Popularity> popularities = popularity();
  const Guesses<double> turnovers = turnover();
  for (const Guess guess : kGuesses) {
    std::vector<Footprint::Point>& points = footprint.points_[guess] = known;
    const Popularity& popularity = popularities[guess];
    const bool has_reuse = known.size() > 1;
    const double modelled = popularity.misses(start.batches);
    const double scale = has_reuse && modelled > start.misses ? start.misses / modelled : 1;
    double settling = scale * modelled;
    double renewed = has_reuse ? start.misses - settling : 0;
    for (int bin = static_cast<int>(known.size());
         points.back().misses > 0 && points.back().batches < kEndless; ++bin) {
      const Footprint::Point last = points.back();
      const double batches = start_of(bin);
      const double fall = settling - scale * popularity.misses(batches);
      settling -= fall;
      renewed -= fall * std::expm1(-turnovers[guess] * last.batches);
      const double reach = last.rows + (batches - last.batches) * last.misses;
      const double unused = reach < height_ ? (height_ - reach) / (height_ - start.rows) : 0;
      // No ids miss more than uniform ones, whose misses fall in step with the unused rows.
      const double misses = std::clamp(settling + renewed * unused, 0.0, start.misses * unused);
      const double rows = last.rows + gain(batches - last.batches, last.misses, misses);
      points.push_back({batches, std::min(rows, height_), misses < 1e-9 ? 0 : misses});
    }

    // The range also takes in the trace's noise, and a doubt that grows as the misses fall.
    const double side = static_cast<int>(guess) - 1;
    for (Footprint::Point& point : points) {
      const double counted = std::ldexp(std::max(point.misses, start.misses), -halvings_) *
                             batches_ * kLeastMeasuredShare;
      const double fallen = point.misses < start.misses ? 1 - point.misses / start.misses : 0;
      point.misses *= std::exp(side * (2 / std::sqrt(counted + 1) + kDoubt * fallen));
    }
  }
  return footprint;
}

double batches_to_use(std::span<const Footprint* const> shards, double rows, Guess guess) {
  const auto are_enough = [&](double batches) {
    double used = 0;
    for (const Footprint* shard : shards) used += shard->rows(batches, guess);
    return used >= rows;
  };
  if (!are_enough(kEndless)) return std::numeric_limits<double>::infinity();
  double too_few = 0;
  double enough = std::log1p(kEndless);
  for (int round = 0; round < 24; ++round) {
    const double middle = (too_few + enough) / 2;
    (are_enough(std::expm1(middle)) ? enough : too_few) = middle;
  }
  return std::expm1(enough);
}

// A row stays in its set until `ways` others have come there. The rows that the whole cache meets
// meanwhile follow a gamma law, which eight points stand for (Wilson and Hilferty, 1931).
std::vector<double> steady_misses(std::span<const Footprint* const> shards, double lines, int ways,
                                  Guess guess, bool by_batch) {
  std::vector<double> misses(shards.size());
  const auto add_misses = [&](double held, double weight) {
    // When a lookup has a turn of its own, half of its batch has on average taken lines before it.
    const double window = std::max(0.0, batches_to_use(shards, held, guess) - (by_batch ? 0 : 0.5));
    for (std::size_t s = 0; s < shards.size(); ++s)
      misses[s] += weight * shards[s]->misses(window, guess);
  };
  if (ways == 0 || lines <= ways) {
    add_misses(lines, 1);
    return misses;
  }
  for (const double normal : {-1.647, -0.895, -0.491, -0.158, 0.158, 0.491, 0.895, 1.647})
    add_misses(lines * std::pow(1 - 1 / (9.0 * ways) + normal / (3 * std::sqrt(ways)), 3), 0.125);
  return misses;
}

}  // namespace embsim
#endif
