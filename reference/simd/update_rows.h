#pragma once

#include "core/backward_plan.h"
#include "core/portable/optimizers.h"

namespace embsim::simd {

/// A batch's lookups, each with its key and its term.
struct KeyedTerms {
  const BackwardPlan& plan;
  View<const std::int64_t> keys;
  const Term* terms;
  ConstAnyView grad_output;
  const portable::Update& update;
};

/// Of sorted lookups: updates the rows whose first lookup is in [first, last).
void update_rows(const KeyedTerms& sorted, std::int64_t first, std::int64_t last);

/// Writes each lookup's term times its row, for the lookups in [first, last).
void dot_terms(const KeyedTerms& lookups, std::int64_t first, std::int64_t last, float* out);

}  // namespace embsim::simd
