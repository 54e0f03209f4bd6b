#pragma once

#include <cstdint>
#include <vector>

#include "core/base/huge_pages.h"

namespace embsim {

/// The misses of an LRU cache of every size at once.
struct MissCurve {
  struct Counts {
    void operator+=(const Counts& more) { *this = {all + more.all, distinct + more.distinct}; }
    void operator-=(const Counts& less) { *this = {all - less.all, distinct - less.distinct}; }

    std::int64_t all;
    std::int64_t distinct;  ///< The count with each id once a batch, at its first lookup.
  };

  /// How far the trace had come at the end of a batch.
  struct Milestone {
    std::int64_t distinct_ids;
    std::int64_t distinct_lookups;
  };

  /// The misses at one size, as a sample gives them.
  struct Estimate {
    double rows;
    Counts misses;
    double variance;
  };

  /// The misses of a cache of so many rows, cold misses included.
  Counts misses(std::int64_t rows) const;
  /// How far sampling may have moved those misses, at about two standard deviations.
  Counts error(std::int64_t rows) const;
  Counts lookups() const { return by_rows.front(); }
  std::int64_t distinct_ids() const {
    return sampled.empty() ? std::ssize(by_rows) - 1 : sampled.back().misses.all;
  }

  /// The exact misses at each size, from no row to a row for every id, or to the first estimate.
  HugeVector<Counts> by_rows;
  /// The first batch that has ids, and then one whenever the ids have grown by a hundredth.
  std::vector<Milestone> milestones;
  std::vector<Estimate> sampled{};  ///< The larger sizes of a sampled curve, in order.
};

/// Adds the end of a batch to a curve's milestones, if the ids have grown enough.
void add_milestone(std::vector<MissCurve::Milestone>& milestones, MissCurve::Milestone now);

}  // namespace embsim
