#pragma once

#include "reference/check/problem.h"

namespace embsim {

/// Its outputs are "length", "unique_indices", "counts" and "order".
class UniqueProblem final : public Problem {
 public:
  UniqueProblem(std::vector<LinearId> ids, LinearId max_index);

  std::string_view op() const override { return "get_unique_indices"; }
  Outputs run(Stream& stream) const override;
  HostArray adopt(const std::string& name, HostArray output) const override;

 private:
  std::string place_of(const std::string& name, std::int64_t position) const override;

  std::vector<LinearId> ids_;
  LinearId max_index_;
};

}  // namespace embsim
