#include "check/ops/bounds_check.h"

#include "check/any_input.h"
#include "check/cases/shared_keys.h"
#include "check/registry.h"
#include "core/names.h"

namespace embsim {

BoundsProblem::BoundsProblem(std::vector<std::int64_t> rows_per_table, TypedBatch batch,
                             BoundsCheckMode mode)
    : rows_(std::move(rows_per_table)), batch_(std::move(batch)), mode_(mode) {
  expect(run(oracle()));
}

CaseInputs BoundsProblem::case_inputs() const {
  CaseInputs fields{{"rows_per_table", HostArray(rows_)},
                    {"indices", batch_.indices},
                    {"offsets", batch_.offsets},
                    {"bounds_check_mode", std::string(name_of(mode_))}};
  batch_.add_b_offsets(fields);
  return fields;
}

Outputs BoundsProblem::run(Stream& stream) const {
  const OutputArray indices(stream, batch_.indices.view());
  const OutputArray offsets(stream, batch_.offsets.view());
  const OutputArray warning(stream, DType::int64, 1);
  bounds_check_indices(stream, {rows_, batch_.shape, indices.view(), offsets.view(), mode_,
                                warning.as<std::int64_t>()});
  Outputs outputs{{"indices", indices.to_host(stream)}, {"offsets", offsets.to_host(stream)}};
  if (mode_ == BoundsCheckMode::warning) outputs["warning"] = warning.to_host(stream);
  return outputs;
}

namespace {

std::unique_ptr<Problem> read_bounds(const CaseSource& source) {
  const Value& inputs = source.inputs;
  inputs.allow_keys({"rows_per_table", "indices", "offsets", "bounds_check_mode", "B_offsets"});
  const std::vector<std::int64_t> rows = read_integers(inputs["rows_per_table"], 1).integers();
  if (rows.empty()) throw inputs["rows_per_table"].error("is empty");

  return std::make_unique<BoundsProblem>(rows, read_batch_with_b_offsets(inputs, std::ssize(rows)),
                                         inputs["bounds_check_mode"].as<BoundsCheckMode>());
}

std::unique_ptr<Problem> awkward_bounds(std::uint64_t seed, int round) {
  Random random(seed, round);
  const auto mode =
      std::array{BoundsCheckMode::warning, BoundsCheckMode::ignore, BoundsCheckMode::warning,
                 BoundsCheckMode::fatal}[(seed + round) % 4];
  std::vector<std::int64_t> rows(random.pick({1, 2, 9, 70}));
  for (std::int64_t& height : rows) height = random.pick<std::int64_t>({1, 10, 1'000'000'000});
  JaggedBatch batch =
      any_batch(random, any_shape(random, static_cast<int>(rows.size()), 600, round % 3 == 1), 1200,
                [&](int f) { return rows[f]; });

  const DType type = any_int_type(random);
  const std::int64_t far =
      type == DType::int32 ? (std::int64_t{1} << 31) - 1 : std::int64_t{1} << 62;
  for (auto* values : {&batch.indices, &batch.offsets}) {
    const double share = mode == BoundsCheckMode::fatal ? 0 : random.pick({0.0, 0.01, 0.3});
    for (std::int64_t& value : *values) {
      if (random.chance(share))
        value = random.pick<std::int64_t>({-far, -2, value - 3, value + 3, 10, far});
    }
  }
  return std::make_unique<BoundsProblem>(rows, TypedBatch(batch, type, type), mode);
}

}  // namespace

CheckedOperator bounds_check() { return {{"bounds_check_indices"}, read_bounds, awkward_bounds}; }

}  // namespace embsim
