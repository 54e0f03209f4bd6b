#pragma once

#include "check/problem.h"
#include "embsim/linearize.h"

// The one output of each is "linear_cache_indices", and its parts are its indices.

namespace embsim {

class LinearizeProblem final : public ExactProblem {
 public:
  LinearizeProblem(CacheSpace space, TypedBatch batch, std::int64_t indices_base_offset = 0);

  std::string_view op() const override { return "linearize_cache_indices"; }
  CaseInputs case_inputs() const override;
  Outputs run(Stream& stream) const override;

  Parts parts() const override { return all_parts(batch_.indices.size()); }
  std::optional<std::int64_t> part_of(const WrongValue& value) const override {
    return value.position;
  }
  Slice slice(const Parts& parts, const Outputs& outputs) const override;

  /// The right answer.
  std::vector<LinearId> linear_ids() const;

 private:
  std::string place_in(const std::string& name, std::int64_t position) const override;
  int feature_at(std::int64_t position) const;

  CacheSpace space_;
  TypedBatch batch_;
  std::int64_t base_offset_;
};

/// As in FBGEMM, the output has the type of the rows.
class RowIdxProblem final : public ExactProblem {
 public:
  RowIdxProblem(CacheSpace space, HostArray features, HostArray rows);

  std::string_view op() const override { return "linearize_cache_indices_from_row_idx"; }
  CaseInputs case_inputs() const override;
  Outputs run(Stream& stream) const override;

  Parts parts() const override { return all_parts(rows_.size()); }
  std::optional<std::int64_t> part_of(const WrongValue& value) const override {
    return value.position;
  }
  Slice slice(const Parts& parts, const Outputs& outputs) const override;

 private:
  CacheSpace space_;
  HostArray features_;
  HostArray rows_;
};

}  // namespace embsim
