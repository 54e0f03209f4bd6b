#include "check/ops/unique.h"

#include "core/staging.h"
#include "embsim/unique.h"

namespace embsim {

UniqueProblem::UniqueProblem(std::vector<LinearId> ids, LinearId max_index)
    : ids_(std::move(ids)), max_index_(max_index) {
  expect(run(oracle()));
}

CaseInputs UniqueProblem::case_inputs() const {
  return {{"linear_indices", HostArray(ids_)}, {"max_indices", max_index_}};
}

Outputs UniqueProblem::run(Stream& stream) const {
  StagedArray staged(stream.backend());
  const OutputArray indices(stream, DType::int64, std::ssize(ids_));
  const OutputArray length(stream, DType::int32, 1);
  const OutputArray counts(stream, DType::int32, std::ssize(ids_));
  const OutputArray order(stream, DType::int32, std::ssize(ids_));
  get_unique_indices(stream, staged.stage<LinearId>(stream, ids_), max_index_,
                     {indices.as<LinearId>(), length.as<std::int32_t>(), counts.as<std::int32_t>(),
                      order.as<std::int32_t>()});

  const HostArray distinct = length.to_host(stream);
  return {{"length", distinct},
          {"unique_indices", indices.to_host(stream, distinct.integer(0))},
          {"counts", counts.to_host(stream, distinct.integer(0))},
          {"order", order.to_host(stream)}};
}

// FBGEMM's buffers are as long as the input, and only their front means anything.
HostArray UniqueProblem::adopt(const std::string& name, HostArray output) const {
  output = ExactProblem::adopt(name, std::move(output));
  if (name == "length" || output.size() != std::ssize(ids_)) return output;
  return HostArray({output.view().data(), expected(name).size(), output.dtype()});
}

Slice UniqueProblem::slice(const Parts& parts, const Outputs& /*outputs*/) const {
  return {std::make_unique<UniqueProblem>(pick(HostArray(ids_), parts).integers(), max_index_)};
}

}  // namespace embsim
