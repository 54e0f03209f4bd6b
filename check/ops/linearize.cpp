#include <limits>
#include <numeric>

#include "check/any_input.h"
#include "check/exact_problem.h"
#include "check/ops/caching.h"

// The two operators that turn rows into linear ids. Each has one output, and its parts are its
// rows.

namespace embsim {
namespace {

constexpr const char* kOutput = "linear_cache_indices";

void describe_space(CaseIo& io, CacheSpace& space) {
  std::vector<std::int64_t> cumsum;
  for (int f = 0; f < space.features(); ++f) cumsum.push_back(space.first_id(f));
  cumsum.push_back(space.sentinel());
  if (io.required("cache_hash_size_cumsum", cumsum)) space = CacheSpace(cumsum);
}

struct LinearizeInputs {
  CacheSpace space{std::vector<LinearId>{0, 0}};
  TypedBatch batch;
  std::int64_t base_offset = 0;

  static std::string_view op() { return "linearize_cache_indices"; }
  Parts parts() const { return all_parts(batch.indices.size()); }
  static std::int64_t part_of(const WrongValue& value) { return value.position; }

  /// Each feature keeps one bag.
  LinearizeInputs only(const Parts& kept) const {
    const int features = space.features();
    JaggedBatch fewer{
        batch.shape.is_variable()
            ? BatchShape::variable(std::vector(features, std::vector<std::int64_t>{1}))
            : BatchShape::fixed(features, 1),
        pick(batch.indices, kept).integers(), std::vector<std::int64_t>(features + 1)};
    for (const std::int64_t position : kept) ++fewer.offsets[feature_at(position) + 1];
    std::partial_sum(fewer.offsets.begin(), fewer.offsets.end(), fewer.offsets.begin());
    return {space, TypedBatch(fewer, batch.indices.dtype(), batch.offsets.dtype())};
  }

  void describe(CaseIo& io) {
    describe_space(io, space);
    describe_batch(io, batch, space.features());
    io.optional("indices_base_offset", base_offset, base_offset != 0);
  }

  Outputs run(Stream& stream) const {
    CallArrays arrays(stream);
    linearize_cache_indices(stream, space, arrays.input(batch),
                            arrays.output<LinearId>(kOutput, batch.indices.size()), base_offset);
    return arrays.take_outputs();
  }

  int feature_at(std::int64_t position) const { return batch.feature_at(base_offset + position); }

  std::string place_in(const std::string& /*name*/, std::int64_t position) const {
    const int feature = feature_at(position);
    const std::int64_t first = batch.shape.first_bag(feature);
    std::int64_t bag = 0;
    while (batch.offsets.integer(first + bag + 1) <= base_offset + position) ++bag;
    return fmt::format("feature {}, bag {}, position {} (index {})", feature, bag, position,
                       batch.indices.integer(position));
  }
};

std::unique_ptr<Problem> awkward_linearize(Draw& draw) {
  Random random(draw.seed, draw.round);
  const DType index_type = draw.index_type(any_int_type(random));
  const std::int64_t tallest =
      index_type == DType::int32 ? std::int64_t{1} << 31 : std::int64_t{1} << 50;
  std::vector<TableSpec> tables(random.pick({1, 2, 6}));
  for (TableSpec& table : tables) {
    table.rows = draw.at_most("max_rows", random.pick<Row>({1, 10, 1'500'000'000, tallest}));
    table.placement = random.chance(0.75) ? Placement::cached : Placement::device;
  }
  const int features = draw.features(std::array{1, 2, 3, 9, 33, 257, 600}[draw.round % 7]);
  std::vector<int> table_of(features);
  for (int& table : table_of) table = static_cast<int>(random.below(std::ssize(tables)));

  JaggedBatch batch = any_batch(random, draw, {features, 1500, 3000, draw.round % 2 == 1},
                                [&](int f) { return tables[table_of[f]].rows; });
  std::int64_t base = 0;
  if (draw.choose("indices_base_offset", draw.round % 3 == 2)) {
    base = random.between(0, std::ssize(batch.indices));
    batch.indices.resize(random.between(base, std::ssize(batch.indices)));
    batch.indices.erase(batch.indices.begin(), batch.indices.begin() + base);
  }
  return exact_problem(
      LinearizeInputs{draw.given ? draw.given->space() : CacheSpace(tables, table_of),
                      TypedBatch(batch, index_type, draw.offset_type(any_int_type(random))), base});
}

Workload time_linearize(Arena& arena, const WorkloadData& data) {
  const View out = arena.per_index<LinearId>();
  return arena.workload(16 * data.lookups(), [&, out](Stream& stream, const TimedBatch& batch) {
    linearize_cache_indices(stream, arena.space, batch.jagged, batch.per_index(out));
  });
}

/// As in FBGEMM, the output has the type of the rows.
struct RowIdxInputs {
  CacheSpace space{std::vector<LinearId>{0, 0}};
  HostArray features;
  HostArray rows;

  static std::string_view op() { return "linearize_cache_indices_from_row_idx"; }
  Parts parts() const { return all_parts(rows.size()); }
  static std::int64_t part_of(const WrongValue& value) { return value.position; }
  RowIdxInputs only(const Parts& kept) const {
    return {space, pick(features, kept), pick(rows, kept)};
  }

  void describe(CaseIo& io) {
    describe_space(io, space);
    io.required("update_table_indices", features);
    io.required("update_row_indices", rows);
  }

  Outputs run(Stream& stream) const {
    CallArrays arrays(stream);
    linearize_cache_indices_from_row_idx(stream, space, arrays.input(features.view()),
                                         arrays.input(rows.view()),
                                         arrays.output(kOutput, rows.dtype(), rows.size()));
    return arrays.take_outputs();
  }
};

RowIdxInputs row_idx_inputs(const GivenLookups& given, DType feature_type, DType row_type) {
  const CacheSpace space = given.space();
  if (space.sentinel() > std::numeric_limits<std::int32_t>::max()) row_type = DType::int64;
  std::vector<std::int64_t> features;
  for (int f = 0; f < space.features(); ++f) features.resize(given.batch.first_index(f + 1), f);
  return {space, converted(features, feature_type), converted(given.batch.indices, row_type)};
}

std::unique_ptr<Problem> awkward_row_idx(Draw& draw) {
  Random random(draw.seed, draw.round);
  const DType type = draw.index_type(any_int_type(random));
  const DType feature_type = draw.offset_type(any_int_type(random));
  if (draw.given) return exact_problem(row_idx_inputs(*draw.given, feature_type, type));
  const Row height = draw.at_most("max_rows", type == DType::int32 ? 500'000'000 : kPast32Bits);
  const Row pruned = draw.allows("pruned_ids") ? kPruned : 0;
  const CacheSpace space({height, -1, 0, height, 2 * height});
  const std::int64_t count = std::array{0, 1, 33, 257, 600}[draw.round % 5];
  HostArray features(feature_type, {count});
  HostArray rows(type, {count});
  for (std::int64_t i = 0; i < count; ++i) {
    features.set_integer(i, random.below(space.features()));
    rows.set_integer(i, random.pick<std::int64_t>({pruned, 0, height - 1, random.below(height)}));
  }
  return exact_problem(RowIdxInputs{space, std::move(features), std::move(rows)});
}

Workload time_row_idx(Arena& arena, const WorkloadData& data) {
  for (std::size_t b = 0; b < data.batches.size(); ++b) {
    std::vector<std::int64_t> features;
    for (int f = 0; f < arena.space.features(); ++f)
      features.resize(data.batches[b].first_index(f + 1), f);
    arena.batches[b].derived = arena.copy_of(features);
  }
  const View out = arena.per_index<LinearId>();
  return arena.workload(24 * data.lookups(), [&, out](Stream& stream, const TimedBatch& batch) {
    linearize_cache_indices_from_row_idx(stream, arena.space, batch.derived, batch.indices,
                                         batch.per_index(out));
  });
}

}  // namespace

std::unique_ptr<Problem> linearize_problem(CacheSpace space, TypedBatch batch) {
  return exact_problem(LinearizeInputs{std::move(space), std::move(batch)});
}

std::vector<LinearId> linear_ids(const CacheSpace& space, const TypedBatch& batch) {
  return LinearizeInputs{space, batch}.run(oracle())[kOutput].integers();
}

CheckedOperator linearize_check() {
  return exact_operator(LinearizeInputs{}, awkward_linearize, time_linearize, kOutput);
}

CheckedOperator row_idx_check() {
  return exact_operator(RowIdxInputs{}, awkward_row_idx, time_row_idx, kOutput);
}

}  // namespace embsim
