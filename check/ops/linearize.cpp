#include "check/ops/linearize.h"

#include <numeric>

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

}  // namespace embsim
