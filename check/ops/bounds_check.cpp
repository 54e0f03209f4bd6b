#include "check/ops/bounds_check.h"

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

}  // namespace embsim
