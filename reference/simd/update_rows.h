#pragma once

#include "core/ops/backward_plan.h"
#include "core/portable/cached_rows.h"
#include "core/portable/optimizers.h"

// The two halves of a table's step, in list_terms.cpp and update_rows.cpp. A sort lies between
// them.

namespace embsim::simd {

/// What one lookup adds to its row's gradient, in as few bytes as the sort can be given.
struct RowTerm {
  static constexpr int kSourceBits = 31;
  static constexpr Row kMostRows = Row{1} << (64 - kSourceBits);

  RowTerm() = default;
  RowTerm(Row row, std::int64_t source)
      : bits(static_cast<std::uint64_t>(row) << kSourceBits | source) {}

  Row row() const { return static_cast<Row>(bits >> kSourceBits); }
  /// A pruned lookup has all bits set. No other can, since no batch has 2^31 lookups.
  bool is_pruned() const { return ~bits == 0; }
  /// Which of the packed gradients, or of the `origins` if there are any.
  std::int32_t source() const { return static_cast<std::int32_t>(bits % (1U << kSourceBits)); }

  std::uint64_t bits;
};

/// What else a term needs with a cache or per-sample weights.
struct Origin {
  std::int32_t source;
  CacheLine line;
  float weight;
};

/// A packed gradient is padded with zeros to a multiple of this many floats, which fill a line.
inline constexpr int kPackedLanes = 16;
constexpr int packed_width(int dim) { return ceil_div(dim, kPackedLanes) * kPackedLanes; }

/// The most terms that `update_rows` takes at a time.
inline constexpr std::int64_t kTermsPerTask = 4096;

/// One table's part of a step.
struct TableStep {
  const BackwardArgs& args;
  const portable::Update& update;
  const BackwardPlan& plan;
  const CachedRows& cache;
  int table;
  /// Where in the output's gradient lies that of each bag with lookups, or without pooling that of
  /// each lookup. There is room for one more.
  Term* sources;
  /// Those gradients: side by side, in fp32, clipped, and divided for a mean. In the output they
  /// lie so far apart that they would share a few sets of the CPU's caches.
  float* packed;
  Origin* origins;  ///< Null without a cache or per-sample weights.
};

/// `list_terms` writes this many terms at a time, and so up to as many beyond the table's lookups.
inline constexpr int kTermsPerStore = 8;

/// Fills the step's arrays and the per-sample weights' gradients, and lists the terms in the
/// batch's order. The ids have been checked. Returns the number of terms.
std::int64_t list_terms(const TableStep& step, RowTerm* terms);

/// Updates the rows whose first term is in [first, last) of `terms`, which are sorted by row.
void update_rows(const TableStep& step, View<const RowTerm> terms, std::int64_t first,
                 std::int64_t last);

}  // namespace embsim::simd
