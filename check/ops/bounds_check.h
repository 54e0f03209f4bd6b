#pragma once

#include "check/problem.h"
#include "embsim/bounds_check.h"

namespace embsim {

/// Its outputs are "indices", "offsets" and, in that mode, "warning". Each repair of an offset
/// depends on those before it, so it has no parts.
class BoundsProblem final : public ExactProblem {
 public:
  BoundsProblem(std::vector<std::int64_t> rows_per_table, TypedBatch batch, BoundsCheckMode mode);

  std::string_view op() const override { return "bounds_check_indices"; }
  CaseInputs case_inputs() const override;
  Outputs run(Stream& stream) const override;

 private:
  std::vector<std::int64_t> rows_;
  TypedBatch batch_;
  BoundsCheckMode mode_;
};

}  // namespace embsim
