#pragma once

#include <cstdint>
#include <vector>

#include "embsim/fields.h"

namespace embsim {

/// The places where the rows of a key-value table lie, from the fastest down.
enum class Tier : std::uint8_t { hbm, dram, ssd };

/// What one tier did. A module and a replay count alike; docs/reference/tiers.md has the rules.
struct TierCounts {
  /// The share of the lookups that hit, or NaN if there were none.
  double hit_rate() const;
  /// The rows read and written a second, if the counts are those of so many seconds.
  double iops(double seconds) const;
  double bytes_written_a_day(double seconds) const;
  TierCounts& operator+=(const TierCounts& more);
  bool operator==(const TierCounts&) const = default;

  Tier tier = Tier::hbm;
  std::int64_t lookups = 0;  ///< The rows that it was asked for: the misses of the tier above.
  std::int64_t hits = 0;
  std::int64_t rows_read = 0;     ///< Its hits, and the rows that it handed down.
  std::int64_t rows_written = 0;  ///< The rows that came into it, from above or from below.
  std::int64_t bytes_read = 0;
  std::int64_t bytes_written = 0;
};
Fields fields_of(const TierCounts& counts);
Fields fields_with_rates(const TierCounts& counts, double seconds);

/// Adds the counts of each tier in `more` to those of the same tier in `sums`, which stay in order.
void add_tiers(std::vector<TierCounts>& sums, const std::vector<TierCounts>& more);

}  // namespace embsim
