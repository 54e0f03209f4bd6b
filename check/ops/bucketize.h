#pragma once

#include "check/problem.h"
#include "embsim/bucketize.h"

namespace embsim {

/// Its outputs are "lengths", "indices", "unbucketize_permute" and, if it has any, "weights", none
/// of which can be sliced. Its parts are its indices.
class BucketizeProblem final : public ExactProblem {
 public:
  BucketizeProblem(std::vector<Blocks> blocks, int world_size, TypedBatch batch);

  std::string_view op() const override { return "block_bucketize"; }
  CaseInputs case_inputs() const override;
  Outputs run(Stream& stream) const override;

  Parts parts() const override { return all_parts(batch_.indices.size()); }
  Slice slice(const Parts& parts, const Outputs& /*outputs*/) const override {
    return {std::make_unique<BucketizeProblem>(blocks_, world_size_, batch_.only(parts))};
  }

 private:
  std::vector<Blocks> blocks_;
  int world_size_;
  TypedBatch batch_;
};

}  // namespace embsim
