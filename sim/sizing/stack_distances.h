#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <utility>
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
    /// A period is the times under one node of the lowest levels. Under skew, most reuses lie
    /// within a period, and need no other level.
    static constexpr std::size_t kNearLevels = 2;
    static constexpr int kPeriod = 64 * kFanOut * kFanOut;

    HugeVector<std::uint64_t> bits;
    /// Trees of counts above those words: each entry has the spent times under its later siblings.
    std::vector<HugeVector<std::int32_t>> levels;
  };

  /// A lookup of a row that was used before.
  struct Reuse {
    std::int32_t time;   ///< The time of the row's last use.
    std::int32_t since;  ///< The times between that and the lookup's own.
  };

  /// The reuses at each distance. The counts are narrow so that more of them stay in the CPU's
  /// cache.
  struct Histogram {
    void add(std::int32_t distance, bool is_distinct) {
      std::uint32_t& both = narrow[distance];
      both += is_distinct ? 0x10001 : 1;
      if ((both & 0xffff) == 0xffff) carried[distance] += widened(std::exchange(both, 0));
    }
    static MissCurve::Counts widened(std::uint32_t both) { return {both & 0xffff, both >> 16}; }

    HugeVector<std::uint32_t> narrow;  ///< 16 bits of distinct reuses, above 16 bits of all.
    absl::flat_hash_map<std::int32_t, MissCurve::Counts> carried;
  };

  void add_batch(View<const IdOrdinal> ordinals, IdOrdinal known_ordinals);
  MissCurve finish();

 private:
  /// Takes the lookups in [first, end) of the batch that starts at `now_`. They share a period.
  void add_run(View<const IdOrdinal> ordinals, std::int32_t first, std::int32_t end);
  void renumber(std::int64_t room);

  HugeVector<std::int32_t> time_of_ordinal_;  ///< The time of each ordinal's last use, from 1.
  std::int64_t distinct_ids_ = 0;
  std::int64_t distinct_lookups_ = 0;
  std::vector<MissCurve::Milestone> milestones_;
  std::int64_t now_ = 1;
  SpentTimes spent_;
  Histogram histogram_;
  std::vector<Reuse> near_;  ///< A run's reuses of times in its own period.
  std::vector<Reuse> far_;   ///< A run's other reuses.
};

}  // namespace embsim
