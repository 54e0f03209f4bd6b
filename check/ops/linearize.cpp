#include "check/ops/linearize.h"

#include <numeric>

#include "check/any_input.h"
#include "check/cases/shared_keys.h"
#include "check/registry.h"
#include "core/base/text.h"
#include "core/staging.h"

namespace embsim {
namespace {

constexpr const char* kOutput = "linear_cache_indices";

HostArray cumsum_of(const CacheSpace& space) {
  std::vector<std::int64_t> cumsum;
  for (int f = 0; f < space.features(); ++f) cumsum.push_back(space.first_id(f));
  cumsum.push_back(space.sentinel());
  return HostArray(cumsum);
}

Outputs slice_output(const Outputs& outputs, const Parts& positions) {
  if (!outputs.contains(kOutput)) return {};
  return {{kOutput, pick(outputs.at(kOutput), positions)}};
}

}  // namespace

LinearizeProblem::LinearizeProblem(CacheSpace space, TypedBatch batch,
                                   std::int64_t indices_base_offset)
    : space_(std::move(space)), batch_(std::move(batch)), base_offset_(indices_base_offset) {
  expect(run(oracle()));
}

CaseInputs LinearizeProblem::case_inputs() const {
  CaseInputs fields{{"cache_hash_size_cumsum", cumsum_of(space_)},
                    {"indices", batch_.indices},
                    {"offsets", batch_.offsets}};
  batch_.add_b_offsets(fields);
  if (base_offset_ != 0) fields.emplace_back("indices_base_offset", base_offset_);
  return fields;
}

Outputs LinearizeProblem::run(Stream& stream) const {
  StagedBatch staged(stream.backend());
  const OutputArray out(stream, DType::int64, batch_.indices.size());
  linearize_cache_indices(stream, space_, staged.stage(stream, batch_.view()), out.as<LinearId>(),
                          base_offset_);
  return {{kOutput, out.to_host(stream)}};
}

// Each feature keeps one bag.
Slice LinearizeProblem::slice(const Parts& parts, const Outputs& outputs) const {
  const int features = space_.features();
  JaggedBatch batch{batch_.shape.is_variable()
                        ? BatchShape::variable(std::vector(features, std::vector<std::int64_t>{1}))
                        : BatchShape::fixed(features, 1),
                    pick(batch_.indices, parts).integers(),
                    std::vector<std::int64_t>(features + 1)};
  for (const std::int64_t position : parts) ++batch.offsets[feature_at(position) + 1];
  std::partial_sum(batch.offsets.begin(), batch.offsets.end(), batch.offsets.begin());
  return {std::make_unique<LinearizeProblem>(
              space_, TypedBatch(batch, batch_.indices.dtype(), batch_.offsets.dtype())),
          slice_output(outputs, parts)};
}

std::vector<LinearId> LinearizeProblem::linear_ids() const { return expected(kOutput).integers(); }

int LinearizeProblem::feature_at(std::int64_t position) const {
  int f = 0;
  while (batch_.offsets.integer(batch_.shape.first_bag(f + 1)) <= base_offset_ + position) ++f;
  return f;
}

std::string LinearizeProblem::place_in(const std::string& /*name*/, std::int64_t position) const {
  const int feature = feature_at(position);
  const std::int64_t first = batch_.shape.first_bag(feature);
  std::int64_t bag = 0;
  while (batch_.offsets.integer(first + bag + 1) <= base_offset_ + position) ++bag;
  return fmt::format("feature {}, bag {}, position {} (index {})", feature, bag, position,
                     batch_.indices.integer(position));
}

RowIdxProblem::RowIdxProblem(CacheSpace space, HostArray features, HostArray rows)
    : space_(std::move(space)), features_(std::move(features)), rows_(std::move(rows)) {
  expect(run(oracle()));
}

CaseInputs RowIdxProblem::case_inputs() const {
  return {{"cache_hash_size_cumsum", cumsum_of(space_)},
          {"update_table_indices", features_},
          {"update_row_indices", rows_}};
}

Outputs RowIdxProblem::run(Stream& stream) const {
  StagedArray features(stream.backend());
  StagedArray rows(stream.backend());
  const OutputArray out(stream, rows_.dtype(), rows_.size());
  linearize_cache_indices_from_row_idx(stream, space_, features.stage(stream, features_.view()),
                                       rows.stage(stream, rows_.view()), out.view());
  return {{kOutput, out.to_host(stream)}};
}

Slice RowIdxProblem::slice(const Parts& parts, const Outputs& outputs) const {
  return {std::make_unique<RowIdxProblem>(space_, pick(features_, parts), pick(rows_, parts)),
          slice_output(outputs, parts)};
}

namespace {

std::unique_ptr<Problem> read_linearize(const CaseSource& source) {
  const Value& inputs = source.inputs;
  inputs.allow_keys(
      {"cache_hash_size_cumsum", "indices", "offsets", "B_offsets", "indices_base_offset"});
  const CacheSpace space(read_integers(inputs["cache_hash_size_cumsum"], 1).integers());
  const auto base = inputs.find("indices_base_offset");
  return std::make_unique<LinearizeProblem>(space,
                                            read_batch_with_b_offsets(inputs, space.features()),
                                            base ? base->as<std::int64_t>() : 0);
}

std::unique_ptr<Problem> awkward_linearize(std::uint64_t seed, int round) {
  Random random(seed, round);
  const DType index_type = any_int_type(random);
  const std::int64_t tallest =
      index_type == DType::int32 ? std::int64_t{1} << 31 : std::int64_t{1} << 50;
  std::vector<TableSpec> tables(random.pick({1, 2, 6}));
  for (TableSpec& table : tables) {
    table.rows = random.pick<std::int64_t>({1, 10, 1'500'000'000, tallest});
    table.placement = random.chance(0.75) ? Placement::cached : Placement::device;
  }
  std::vector<int> table_of(std::array{1, 2, 3, 9, 33, 257, 600}[round % 7]);
  for (int& table : table_of) table = static_cast<int>(random.below(std::ssize(tables)));

  const auto features = static_cast<int>(table_of.size());
  JaggedBatch batch = any_batch(random, any_shape(random, features, 1500, round % 2 == 1), 3000,
                                [&](int f) { return tables[table_of[f]].rows; });
  std::int64_t base = 0;
  if (round % 3 == 2) {
    base = random.between(0, std::ssize(batch.indices));
    batch.indices.resize(random.between(base, std::ssize(batch.indices)));
    batch.indices.erase(batch.indices.begin(), batch.indices.begin() + base);
  }
  return std::make_unique<LinearizeProblem>(
      CacheSpace(tables, table_of), TypedBatch(batch, index_type, any_int_type(random)), base);
}

std::unique_ptr<Problem> read_row_idx(const CaseSource& source) {
  const Value& inputs = source.inputs;
  inputs.allow_keys({"cache_hash_size_cumsum", "update_table_indices", "update_row_indices"});
  return std::make_unique<RowIdxProblem>(
      CacheSpace(read_integers(inputs["cache_hash_size_cumsum"], 1).integers()),
      read_integers(inputs["update_table_indices"], 1),
      read_integers(inputs["update_row_indices"], 1));
}

std::unique_ptr<Problem> awkward_row_idx(std::uint64_t seed, int round) {
  Random random(seed, round);
  const DType type = any_int_type(random);
  const std::int64_t height = type == DType::int32 ? 500'000'000 : kPast32Bits;
  const CacheSpace space({height, -1, 0, height, 2 * height});
  const std::int64_t count = std::array{0, 1, 33, 257, 600}[round % 5];
  HostArray features(any_int_type(random), {count});
  HostArray rows(type, {count});
  for (std::int64_t i = 0; i < count; ++i) {
    features.set_integer(i, random.below(space.features()));
    rows.set_integer(i, random.pick<std::int64_t>({kPruned, 0, height - 1, random.below(height)}));
  }
  return std::make_unique<RowIdxProblem>(space, std::move(features), std::move(rows));
}

}  // namespace

CheckedOperator linearize_check() {
  return {{"linearize_cache_indices"}, read_linearize, awkward_linearize, "linear_cache_indices"};
}

CheckedOperator row_idx_check() {
  return {{"linearize_cache_indices_from_row_idx"},
          read_row_idx,
          awkward_row_idx,
          "linear_cache_indices"};
}

}  // namespace embsim
