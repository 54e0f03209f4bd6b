#pragma once

#include <cstdint>

#include "core/portable/cached_rows.h"
#include "embsim/cache.h"

namespace embsim {

/// A table behind a cache, as `move_rows` reads it.
struct CachedTable {
  void* weights;
  LinearId first_id;
  int dim;
  int number;  ///< The table's position among all tables, cached or not.
  DType dtype;
};

/// The arguments of `move_rows`, which copies rows between tables and cache lines. Every view but
/// `tables_on_host` is in the backend's memory.
struct RowMoves {
  /// `replace` writes a line back and then fetches into it. No row may both leave and arrive.
  enum Direction : std::uint8_t { write_back, fetch, replace };

  /// The key of this step's draws.
  EMBSIM_HOST_DEVICE std::uint64_t step_key() const { return fmix64(first_key + *clock); }

  Direction direction;
  View<const CachedTable> tables;          ///< The cached tables, by rising `first_id`.
  View<const CachedTable> tables_on_host;  ///< A copy of `tables`.
  CacheLines lines;
  LinearIdView owners;  ///< The id whose row each line holds, or -1. A fetch updates it.
  /// The lines that are to be emptied or filled. If there are none, every line moves its owner's
  /// row.
  View<const Insertion> insertions;
  /// Whether an fp32 line is rounded stochastically into a 16-bit table.
  bool stochastic;
  std::uint64_t first_key;    ///< With `clock`, seeds the draws of stochastic rounding.
  const std::int64_t* clock;  ///< The directory's number of batches.
};

}  // namespace embsim
