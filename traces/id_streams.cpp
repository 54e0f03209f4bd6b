#include "traces/id_streams.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace embsim {
namespace {

/// A random permutation of [0, size): a Feistel network on the next power of four, applied until
/// the value is back in range.
std::int64_t permuted(std::int64_t value, std::int64_t size, std::uint64_t key) {
  const int half = (bits_for(size - 1) + 1) / 2;
  const std::uint64_t mask = (std::uint64_t{1} << half) - 1;
  do {
    std::uint64_t left = value >> half;
    std::uint64_t right = value & mask;
    for (std::uint64_t round = 0; round < 4; ++round) {
      left = std::exchange(right, left ^ (fmix64((right << 2 | round) ^ key) & mask));
    }
    value = static_cast<std::int64_t>(left << half | right);
  } while (!in_range(value, size));
  return value;
}

}  // namespace

RawId ChangingIds::operator()(Random& random, std::int64_t batch) const {
  Row row = popularity_(random);
  if (const std::uint64_t draw = holder(row, drift_, batch, 0))
    row = static_cast<Row>(multiply_high(draw, rows_));
  // So many bits that no id comes twice.
  const std::uint64_t draw = holder(row, renewal_, batch, 1);
  return draw == 0 ? row : static_cast<RawId>(draw >> 1);
}

/// Random bits that stay the same until the place next changes hands; 0 before it first does.
std::uint64_t ChangingIds::holder(Row place, double rate, std::int64_t batch,
                                  std::uint64_t purpose) const {
  if (rate == 0) return 0;
  Random random(key_ + purpose, place);
  const auto changes =
      static_cast<std::uint64_t>(random.uniform() + rate * static_cast<double>(batch));
  return changes == 0 ? 0 : fmix64(random.next() + changes);
}

FittedIds::FittedIds(const ReuseShares& shares, std::int64_t lookups, std::uint64_t key)
    : key_(key) {
  constexpr std::int64_t kClassesPerBin = 4;
  const double total = std::reduce(shares.begin(), shares.end());
  ReuseShares reached{};
  const auto record = [&](std::size_t bin, std::int64_t before) {
    reached[bin] =
        static_cast<double>(classes_.back().first_lookup - before) / static_cast<double>(lookups);
  };
  // From the top, so that what a bin cannot take goes to the next, and at last to ids used once.
  double wanted = 0;
  for (std::size_t bin = shares.size() - 1; bin > 0; --bin) {
    const std::int64_t before = classes_.back().first_lookup;
    const std::int64_t above = std::int64_t{1} << (bin - 1);
    wanted += shares[bin] / total * static_cast<double>(lookups);
    const std::int64_t due = std::llround(wanted) - before;
    const std::int64_t parts =
        due >= 16 * kClassesPerBin * above ? std::min(kClassesPerBin, above) : 1;
    for (std::int64_t part = parts; part > 0; --part) {
      const std::int64_t left = before + due - classes_.back().first_lookup;
      add_class(left / part, above + above * (part - 1) / parts + 1, above + above * part / parts);
    }
    record(bin, before);
  }
  const std::int64_t before = classes_.back().first_lookup;
  add_class(lookups - before, 1, 1);
  record(0, before);
  for (std::size_t bin = 0; bin < shares.size(); ++bin)
    misfit_ = std::max(misfit_, std::abs(reached[bin] - shares[bin]));
}

/// Adds a class that takes as many of the lookups as whole ids can.
void FittedIds::add_class(std::int64_t lookups, std::int64_t fewest_uses, std::int64_t most_uses) {
  const std::int64_t ids =
      std::min(ceil_div(2 * lookups, fewest_uses + most_uses), lookups / fewest_uses);
  if (ids == 0) return;
  const Class end = classes_.back();
  classes_.push_back({end.first_lookup + std::min(lookups, ids * most_uses), end.first_id + ids});
}

Row FittedIds::operator()(std::int64_t lookup, std::int64_t rows) const {
  const std::int64_t place = permuted(lookup, classes_.back().first_lookup, key_);
  const auto next = std::ranges::upper_bound(classes_, place, {}, &Class::first_lookup);
  const Class& own = next[-1];
  return permuted(own.first_id + place % (next->first_id - own.first_id), rows, ~key_);
}

}  // namespace embsim
