#pragma once

#include "core/backward_plan.h"
#include "core/cached_rows.h"
#include "core/portable/optimizers.h"

namespace embsim::simd {

/// What one lookup adds to its row's gradient.
struct RowTerm {
  Row row;
  std::uint32_t source;  ///< Which of the packed gradients, or with a cache, of the `origins`.
  float weight;
};

/// What a term needs with a cache. It is kept apart, so that the sort moves no more bytes.
struct Origin {
  std::uint32_t source;
  CacheLine line;
};

/// One table's part of a step.
struct TableStep {
  const BackwardArgs& args;
  const portable::Update& update;
  const BackwardPlan& plan;
  const CachedRows& cache;
  int table;
  /// The gradients of its bags: side by side, in fp32, clipped, and divided for a mean. In the
  /// output they lie so far apart that they would share a few sets of the CPU's caches.
  float* packed;
  Origin* origins;  ///< Null without a cache.
};

/// Fills `packed`, `origins` and the per-sample weights' gradients, and lists the terms in the
/// batch's order. The ids have been checked. Returns the number of terms.
std::int64_t list_terms(const TableStep& step, RowTerm* terms);

/// Of terms sorted by row: updates the rows whose first term is in [first, last).
void update_rows(const TableStep& step, View<const RowTerm> terms, std::int64_t first,
                 std::int64_t last);

}  // namespace embsim::simd
