#pragma once

#include <cstdint>
#include <vector>

#include "embsim/types.h"
#include "embsim/view.h"
#include "sim/sizing/miss_curve.h"

// The top of the LRU stack is kept whole, so hot rows and small caches are counted exactly. Further
// down, neighbours merge: one of the two stays, drawn by weight, and takes the weight of both. A
// weight grows in step with its depth, so the stack takes memory as the logarithm of the rows. A
// row that comes back counts as many reuses as its weight, and one that was dropped counts as none,
// which is right on average. Its distance is the weight above it. Each draw is new, so unlike in a
// sample by hash, no row is in or out for the whole trace.

namespace embsim {

/// Estimates stack distances in little memory.
class SampledDistances {
 public:
  /// The limits of `exact_rows`.
  static constexpr std::int64_t kLeastExactRows = 1 << 10;
  static constexpr std::int64_t kMostExactRows = 1 << 24;

  /// Caches of up to `exact_rows` get exact counts. The id `pruned` stands for no row.
  SampledDistances(std::int64_t exact_rows, Row pruned, std::uint64_t seed);

  /// About the most memory that so many distinct rows take.
  static double bytes(std::int64_t exact_rows, double rows);

  void add_batch(View<const Row> rows);
  MissCurve finish();

 private:
  /// The reuses in a span of distances.
  struct Bin {
    MissCurve::Counts reuses{};
    double variance = 0;
  };

  std::int32_t& slot_of(Row row);
  void count_reuse(std::int32_t time, bool is_first_in_batch);
  void merge_neighbours();
  void make_room(std::int64_t lookups);

  std::int64_t exact_rows_;
  Row pruned_;
  std::uint64_t draws_;

  // Each lookup takes the next time, from 1. A time's weight is 0 once its row is used again.
  std::int32_t now_ = 1;
  std::vector<Row> rows_{0};
  std::vector<std::int32_t> weights_{0};
  std::vector<std::int64_t> sums_;   ///< A Fenwick tree of the weights.
  std::vector<std::int32_t> slots_;  ///< A hash table of the rows' last times, with 0 for none.
  std::int64_t total_weight_ = 0;    ///< The estimate of the distinct rows so far.

  MissCurve::Counts lookups_{};
  HugeVector<MissCurve::Counts> by_distance_;  ///< The reuses at distances below `exact_rows_`.
  std::vector<Bin> far_;                       ///< The reuses at all other distances.
  std::vector<MissCurve::Milestone> milestones_;
};

}  // namespace embsim
