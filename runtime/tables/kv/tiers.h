#pragma once

#include <cstdint>
#include <vector>

#include "core/names.h"
#include "core/portable/element_math.h"
#include "embsim/optimizer.h"
#include "embsim/tiers.h"

namespace embsim {

template <>
inline constexpr auto kNames<Tier> = std::to_array<std::string_view>({"hbm", "dram", "ssd"});

/// The size of a key-value row as FBGEMM stores it: the weights, and then the optimizer's state,
/// which is padded to 4 elements of the weights' type.
int key_value_row_bytes(int weights_bytes, DType dtype, StateWidths state);

/// The DRAM that FBGEMM counts for such a row: a block with a header of 16 bytes, aligned to 8, and
/// 16 bytes in the hash map.
constexpr std::int64_t dram_bytes_of_row(std::int64_t row_bytes) {
  return ceil_div<std::int64_t>(16 + row_bytes, 8) * 8 + 16;
}

/// The events in the tiers of one cache, from which all their counts follow.
struct TierEvents {
  /// The counts of the tiers that `store` has, for rows of one size.
  std::vector<TierCounts> counts(Store store, std::int64_t row_bytes) const;

  std::int64_t lookups = 0;
  std::int64_t misses = 0;        ///< The lookups that HBM passed down.
  std::int64_t new_rows = 0;      ///< The misses that no tier had.
  std::int64_t written_back = 0;  ///< The rows that HBM handed down.

  // The counts below are for `dram_ssd`.
  std::int64_t ssd_hits = 0;
  std::int64_t dram_writes = 0;  ///< The rows that DRAM took from HBM or from the SSD.
  std::int64_t demoted = 0;      ///< The rows that DRAM handed down.
  std::int64_t bypassed = 0;     ///< The rows from HBM that DRAM did not admit.
};

}  // namespace embsim
