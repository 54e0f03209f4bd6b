#pragma once

#include "check/problem.h"

namespace embsim {

/// Its outputs are "length", "unique_indices", "counts" and "order", none of which can be sliced.
/// Its parts are its ids.
class UniqueProblem final : public ExactProblem {
 public:
  UniqueProblem(std::vector<LinearId> ids, LinearId max_index);

  std::string_view op() const override { return "get_unique_indices"; }
  CaseInputs case_inputs() const override;
  Outputs run(Stream& stream) const override;
  HostArray adopt(const std::string& name, HostArray output) const override;

  Parts parts() const override { return all_parts(std::ssize(ids_)); }
  Slice slice(const Parts& parts, const Outputs& outputs) const override;

 private:
  std::vector<LinearId> ids_;
  LinearId max_index_;
};

}  // namespace embsim
