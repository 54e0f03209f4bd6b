#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "core/base/zipf.h"

// Where a generated trace's ids come from.

namespace embsim {

/// Zipf or uniform ids whose meaning changes over time. Each place in the order of popularity
/// changes hands at fixed intervals, and the places are out of step, so a share does in each batch.
class ChangingIds {
 public:
  /// With `drift`, a place goes to another row; with `renewal`, a row goes to an id never seen.
  ChangingIds(std::int64_t rows, double exponent, double drift, double renewal, std::uint64_t key)
      : popularity_(rows, exponent), rows_(rows), drift_(drift), renewal_(renewal), key_(key) {}

  RawId operator()(Random& random, std::int64_t batch) const;

 private:
  std::uint64_t holder(Row place, double rate, std::int64_t batch, std::uint64_t purpose) const;

  ZipfRows popularity_;
  std::int64_t rows_;
  double drift_;
  double renewal_;
  std::uint64_t key_;
};

/// The share of lookups that go to ids which are used once, twice, 3 to 4 times, 5 to 8, and so on
/// up to more than 32,768.
using ReuseShares = std::array<double, 17>;

/// A fixed number of lookups with a given reuse histogram, in a random order and constant memory.
/// Ids fall into classes of popularity, and each is used exactly as often as its class says.
class FittedIds {
 public:
  FittedIds(const ReuseShares& shares, std::int64_t lookups, std::uint64_t key);

  std::int64_t distinct_ids() const { return classes_.back().first_id; }
  /// The most by which a bin's share is off.
  double misfit() const { return misfit_; }
  /// The row of a lookup, in a table with at least `distinct_ids` rows.
  Row operator()(std::int64_t lookup, std::int64_t rows) const;

 private:
  /// A class's lookups go to its ids in turn. The last class only marks the end.
  struct Class {
    std::int64_t first_lookup;
    std::int64_t first_id;
  };

  void add_class(std::int64_t lookups, std::int64_t fewest_uses, std::int64_t most_uses);

  std::vector<Class> classes_{{0, 0}};
  std::uint64_t key_;
  double misfit_ = 0;
};

}  // namespace embsim
