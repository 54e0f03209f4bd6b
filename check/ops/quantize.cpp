#include "check/ops/quantize.h"

#include "check/ops/lookup.h"
#include "core/base/text.h"
#include "core/ops/preconditions.h"
#include "reference/plain/quantize.h"

namespace embsim {

QuantizeProblem::QuantizeProblem(HostArray rows, const RowFormat& format)
    : rows_(std::move(rows)), format_(format) {
  require_count(rows_.shape()[1], kMaxDim, "rows' width");
  require_row_format(format_);
  expect(run(oracle()));
}

CaseInputs QuantizeProblem::case_inputs() const {
  CaseInputs fields{{"rows", rows_}};
  add_format("", format_, fields);
  return fields;
}

Outputs QuantizeProblem::run(Stream& stream) const {
  const auto dim = static_cast<int>(rows_.shape()[1]);
  StagedArray staged(stream.backend());
  const OutputArray out(stream, DType::uint8, rows_.shape()[0] * format_.row_bytes(dim));
  quantize_rows(stream, {staged.stage(stream, rows_.view()), dim}, format_, out.as<std::uint8_t>());
  const HostArray bytes = out.to_host(stream);
  if (format_.bits == 16) return {{"bytes", bytes}};

  std::vector<float> scales, biases;
  std::vector<std::int64_t> codes;
  for (Row row = 0; row < rows_.shape()[0]; ++row) {
    const plain::CodedRow coded = plain::read_coded_row({bytes.view(), dim, format_}, row);
    scales.push_back(coded.scale);
    biases.push_back(coded.bias);
    codes.insert(codes.end(), coded.codes.begin(), coded.codes.end());
  }
  return {{"bytes", bytes},
          {"scale", HostArray(scales)},
          {"bias", HostArray(biases)},
          {"codes", HostArray(codes)}};
}

Slice QuantizeProblem::slice(const Parts& parts, const Outputs& outputs) const {
  Slice slice{std::make_unique<QuantizeProblem>(pick(rows_, parts, rows_.shape()[1]), format_)};
  for (const auto& [name, output] : outputs)
    slice.outputs[name] = pick(output, parts, width_of(name));
  return slice;
}

std::string QuantizeProblem::place_in(const std::string& name, std::int64_t position) const {
  const std::int64_t width = width_of(name);
  return fmt::format("row {}, {}", position / width,
                     width == 1 ? name : fmt::format("{}[{}]", name, position % width));
}

PrunedProblem::PrunedProblem(std::vector<TypedPruningMap> maps, TypedBatch batch)
    : maps_(std::move(maps)), batch_(std::move(batch)) {
  expect(run(oracle()));
}

CaseInputs PrunedProblem::case_inputs() const {
  CaseInputs fields{{"indices", batch_.indices}, {"offsets", batch_.offsets}};
  batch_.add_b_offsets(fields);
  for (std::size_t f = 0; f < maps_.size(); ++f) {
    fields.emplace_back(fmt::format("maps[{}].entries", f), maps_[f].entries);
    fields.emplace_back(fmt::format("maps[{}].hashed", f), maps_[f].hashed);
  }
  return fields;
}

Outputs PrunedProblem::run(Stream& stream) const {
  std::vector<StagedArray> staged;
  std::vector<PruningMap> maps;
  maps.reserve(maps_.size());
  for (const auto& [entries, hashed] : maps_)
    maps.push_back({staged.emplace_back(stream.backend()).stage(stream, entries.view()), hashed});
  StagedBatch batch(stream.backend());
  const OutputArray out(stream, DType::int64, batch_.indices.size());
  pruned_lookup(stream, maps, batch.stage(stream, batch_.view()), out.as<Row>());
  return {{"indices", out.to_host(stream)}};
}

Slice PrunedProblem::slice(const Parts& parts, const Outputs& outputs) const {
  Slice slice{std::make_unique<PrunedProblem>(maps_, batch_.only(parts))};
  for (const auto& [name, output] : outputs) slice.outputs[name] = pick(output, parts);
  return slice;
}

}  // namespace embsim
