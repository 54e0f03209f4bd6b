#include "embsim/unique.h"

#include "check/any_input.h"
#include "check/exact_problem.h"
#include "check/ops/caching.h"

namespace embsim {
namespace {

/// The first `count` elements of an array, or all if it has fewer or the count is negative.
HostArray front_of(const HostArray& array, std::int64_t count) {
  return in_range(count, array.size()) ? pick(array, all_parts(count)) : HostArray(array.view());
}

/// The outputs are "length", "unique_indices", "counts" and "order". The parts are the ids.
struct UniqueInputs {
  std::vector<LinearId> ids;
  LinearId max_index;

  static std::string_view op() { return "get_unique_indices"; }
  Parts parts() const { return all_parts(std::ssize(ids)); }
  UniqueInputs only(const Parts& kept) const {
    return {pick(HostArray(ids), kept).integers(), max_index};
  }

  void describe(CaseIo& io) {
    io.required("linear_indices", ids);
    io.required("max_indices", max_index);
  }

  Outputs run(Stream& stream) const {
    const auto n = std::ssize(ids);
    CallArrays arrays(stream);
    get_unique_indices(
        stream, arrays.input(ids), max_index,
        {arrays.output<LinearId>("unique_indices", n), arrays.output<std::int32_t>("length", 1),
         arrays.output<std::int32_t>("counts", n), arrays.output<std::int32_t>("order", n)});
    Outputs outputs = arrays.take_outputs();
    for (const char* name : {"unique_indices", "counts"})
      outputs[name] = front_of(outputs[name], outputs["length"].integer(0));
    return outputs;
  }

  /// FBGEMM's buffers are as long as the input, and only their front means anything.
  HostArray trimmed(const std::string& name, const HostArray& output, std::int64_t size) const {
    return name == "length" || output.size() != std::ssize(ids) ? output : front_of(output, size);
  }
};

std::unique_ptr<Problem> awkward_unique(Draw& draw) {
  if (draw.given) {
    const CacheSpace space = draw.given->space();
    return unique_problem(linear_ids(space, {draw.given->batch, DType::int64, DType::int64}),
                          space.sentinel());
  }
  Random random(draw.seed, draw.round);
  const std::int64_t count =
      std::array{0, 1, 2, 31, 33, 255, 256, 257, 1023, 2500}[draw.round % 10];
  const auto max_index = draw.at_most(
      "max_rows", random.pick<std::int64_t>({0, 1, 255, 256, 100'000, kPast32Bits,
                                             std::int64_t{1} << 33, (std::int64_t{1} << 62) + 5}));
  const std::int64_t distinct = random.pick({1, 20, 5000});
  return unique_problem(any_ids(random, count, max_index, distinct), max_index);
}

Workload time_unique(Arena& arena, const WorkloadData& data) {
  arena.linearize();
  const LinearId sentinel = arena.space.sentinel();
  const View distinct = arena.per_index<LinearId>();
  const View counts = arena.per_index<std::int32_t>();
  const View length = arena.array<std::int32_t>(1);
  return arena.workload(8 * data.lookups(), [=](Stream& stream, const TimedBatch& batch) {
    get_unique_indices(stream, batch.derived, sentinel,
                       {batch.per_index(distinct), length, batch.per_index(counts)});
  });
}

}  // namespace

std::unique_ptr<Problem> unique_problem(std::vector<LinearId> ids, LinearId max_index) {
  return exact_problem(UniqueInputs{std::move(ids), max_index});
}

CheckedOperator unique_check() {
  return exact_operator(UniqueInputs{}, awkward_unique, time_unique, "unique_indices");
}

}  // namespace embsim
