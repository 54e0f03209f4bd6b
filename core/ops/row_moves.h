#pragma once

#include <cstdint>

#include "core/portable/cached_rows.h"
#include "embsim/cache.h"

namespace embsim {

struct CachedTable {
  void* weights;
  LinearId first_id;
  int dim;
  int number;  ///< Among all tables, cached or not.
  DType dtype;
};

/// The arguments of the operator that copies rows between tables and lines. Every view is in the
/// backend's memory.
struct RowMoves {
  enum Direction : std::uint8_t { write_back, fetch };

  Direction direction;
  View<const CachedTable> tables;  ///< By rising `first_id`.
  CacheLines lines;
  View<LinearId> owners;  ///< Whose row each line holds, or -1. A fetch keeps it up to date.
  /// The lines that are to be emptied or filled. With none, every line moves its owner's row.
  View<const Insertion> insertions;
  /// Whether an fp32 line is rounded stochastically into a 16-bit table, and what keys the draws.
  bool stochastic;
  std::uint64_t step_key;
};

}  // namespace embsim
