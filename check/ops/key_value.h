#pragma once

#include "check/ops/backward.h"

namespace embsim {

struct KeyValueInputs {
  int dim;
  DType dtype = DType::fp32;
  TypedBatch batch{};  ///< Of one feature. Its indices are keys.
  Pooling pooling = Pooling::sum;
  HostArray grad_output{};
  Optimizer optimizer{};
  std::int64_t cache_sets = 0;  ///< With 0, the rows are resident.
};

/// The first step of a key-value table whose rows start at zero. Its outputs are "weight_id",
/// ascending, and "weight". It is judged as the same step on a dense table with a row for each key.
/// Its parts are its keys' positions.
class KeyValueProblem final : public Problem {
 public:
  explicit KeyValueProblem(KeyValueInputs inputs);

  std::string_view op() const override { return "kv_backward"; }
  CaseInputs case_inputs() const override;
  Outputs run(Stream& stream) const override;
  Verdict judge(const Outputs& outputs) const override;
  HostArray adopt(const std::string& name, HostArray output) const override;

  Parts parts() const override { return all_parts(inputs_.batch.indices.size()); }
  Slice slice(const Parts& parts, const Outputs& outputs) const override;

 private:
  Verdict judge_weights(const HostArray& weights) const;

  KeyValueInputs inputs_;
  std::vector<RawId> keys_;  ///< Distinct and ascending.
  std::unique_ptr<BackwardProblem> dense_;
};

}  // namespace embsim
