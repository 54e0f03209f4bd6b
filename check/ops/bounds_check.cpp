#include "check/any_input.h"
#include "check/exact_problem.h"
#include "check/ops/caching.h"

namespace embsim {
namespace {

/// The outputs are "indices", "offsets" and, in that mode, "warning". Each repair of an offset
/// depends on those before it, so there are no parts.
struct BoundsInputs {
  std::vector<std::int64_t> rows;
  TypedBatch batch;
  BoundsCheckMode mode;

  static std::string_view op() { return "bounds_check_indices"; }

  void describe(CaseIo& io) {
    io.required("rows_per_table", rows, CaseIo::nonempty);
    describe_batch(io, batch, std::ssize(rows));
    io.required("bounds_check_mode", mode);
  }

  Outputs run(Stream& stream) const {
    CallArrays arrays(stream);
    bounds_check_indices(stream, {rows, batch.shape, arrays.in_place("indices", batch.indices),
                                  arrays.in_place("offsets", batch.offsets), mode,
                                  arrays.output<std::int64_t>("warning", 1)});
    Outputs outputs = arrays.take_outputs();
    if (mode != BoundsCheckMode::warning) outputs.erase("warning");
    return outputs;
  }
};

std::unique_ptr<Problem> awkward_bounds(Draw& draw) {
  Random random(draw.seed, draw.round);
  const auto mode = draw.choose(
      "bounds_check_mode",
      std::array{BoundsCheckMode::warning, BoundsCheckMode::ignore, BoundsCheckMode::warning,
                 BoundsCheckMode::fatal}[(draw.seed + draw.round) % 4]);
  const int features = draw.features(random.pick({1, 2, 9, 70}));
  std::vector<std::int64_t> rows(features);
  for (int f = 0; f < features; ++f)
    rows[f] = draw.rows(f, random.pick<Row>({1, 10, 1'000'000'000}));
  JaggedBatch batch = any_batch(random, draw, {features, 600, 1200, draw.round % 3 == 1},
                                [&](int f) { return rows[f]; });

  const DType type = draw.index_type(any_int_type(random));
  const std::int64_t far =
      type == DType::int32 ? (std::int64_t{1} << 31) - 1 : std::int64_t{1} << 62;
  for (auto* values : {&batch.indices, &batch.offsets}) {
    const double share = mode == BoundsCheckMode::fatal ? 0 : random.pick({0.0, 0.01, 0.3});
    for (std::int64_t& value : *values) {
      if (random.chance(share))
        value = std::min(far, random.pick<std::int64_t>({-far, -2, value - 3, value + 3, 10, far}));
    }
  }
  return bounds_problem(rows, TypedBatch(batch, type, type), mode);
}

Workload time_bounds(Arena& arena, const WorkloadData& data) {
  const View warning = arena.array<std::int64_t>(1);
  const std::vector<std::int64_t> rows = data.rows_by_feature();
  return arena.workload(8 * data.lookups(), [=](Stream& stream, const TimedBatch& batch) {
    bounds_check_indices(stream, {rows, batch.jagged.shape, batch.indices, batch.offsets,
                                  BoundsCheckMode::warning, warning});
  });
}

}  // namespace

std::unique_ptr<Problem> bounds_problem(std::vector<std::int64_t> rows_per_table, TypedBatch batch,
                                        BoundsCheckMode mode) {
  return exact_problem(BoundsInputs{std::move(rows_per_table), std::move(batch), mode});
}

CheckedOperator bounds_check() {
  return exact_operator(BoundsInputs{}, awkward_bounds, time_bounds, "indices");
}

}  // namespace embsim
