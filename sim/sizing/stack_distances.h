#pragma once

#include <cstdint>
#include <vector>

#include "core/id_numbering.h"
#include "sim/sizing/miss_curve.h"

namespace embsim {

/// Finds for each lookup how many other rows were used since its own was (Mattson and others,
/// 1970). An LRU cache hits if it has more rows than that.
class StackDistances {
 public:
  /// Each lookup takes the next time. A time is spent once its row is used again, so a distance is
  /// the times since, less those that are spent.
  struct SpentTimes {
    static constexpr int kFanOut = 16;

    HugeVector<std::uint64_t> bits;
    /// Trees of counts above those words: each entry has the spent times under its later siblings.
    std::vector<HugeVector<std::int32_t>> levels;
  };

  void add_batch(View<const IdOrdinal> ordinals, IdOrdinal known_ordinals);
  MissCurve finish();

 private:
  void renumber(std::int64_t room);

  HugeVector<std::int32_t> time_of_ordinal_;  ///< The time of each ordinal's last use, from 1.
  std::int64_t distinct_ids_ = 0;
  std::int64_t distinct_lookups_ = 0;
  std::vector<MissCurve::Milestone> milestones_;
  std::int64_t now_ = 1;
  SpentTimes spent_;
  HugeVector<MissCurve::Counts> by_distance_;
  std::vector<std::int32_t> times_;
  std::vector<std::int32_t> distances_;
};

}  // namespace embsim
