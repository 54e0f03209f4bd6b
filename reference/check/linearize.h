#pragma once

#include "embsim/linearize.h"
#include "reference/check/problem.h"

namespace embsim {

/// Its one output is "linear_cache_indices".
class LinearizeProblem final : public Problem {
 public:
  LinearizeProblem(CacheSpace space, TypedBatch batch, std::int64_t indices_base_offset = 0);

  std::string_view op() const override { return "linearize_cache_indices"; }
  Outputs run(Stream& stream) const override;

  /// The right answer.
  const std::vector<LinearId>& linear_ids() const { return linear_ids_; }

 private:
  std::string place_of(const std::string& name, std::int64_t position) const override;

  CacheSpace space_;
  TypedBatch batch_;
  std::int64_t base_offset_;
  std::vector<LinearId> linear_ids_;
};

}  // namespace embsim
