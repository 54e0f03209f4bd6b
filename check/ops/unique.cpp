#include "check/ops/unique.h"

#include "check/any_input.h"
#include "check/cases/shared_keys.h"
#include "check/registry.h"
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

namespace {

std::unique_ptr<Problem> read_unique(const CaseSource& source) {
  const Value& inputs = source.inputs;
  inputs.allow_keys({"linear_indices", "max_indices"});
  return std::make_unique<UniqueProblem>(read_integers(inputs["linear_indices"], 1).integers(),
                                         inputs["max_indices"].as<std::int64_t>());
}

std::unique_ptr<Problem> awkward_unique(std::uint64_t seed, int round) {
  Random random(seed, round);
  const std::int64_t count = std::array{0, 1, 2, 31, 33, 255, 256, 257, 1023, 2500}[round % 10];
  const auto max_index = random.pick<std::int64_t>(
      {0, 1, 255, 256, 100'000, kPast32Bits, std::int64_t{1} << 33, (std::int64_t{1} << 62) + 5});
  const std::int64_t distinct = random.pick({1, 20, 5000});
  return std::make_unique<UniqueProblem>(any_ids(random, count, max_index, distinct), max_index);
}

}  // namespace

CheckedOperator unique_check() { return {{"get_unique_indices"}, read_unique, awkward_unique}; }

}  // namespace embsim
