#include "check/ops/quantize.h"

#include "check/any_input.h"
#include "check/cases/shared_keys.h"
#include "check/ops/lookup.h"
#include "check/registry.h"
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
  RowFormat format = format_;
  add_fields("", fields_of(format), fields);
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

namespace {

std::unique_ptr<Problem> read_quantize(const CaseSource& source) {
  const Value& inputs = source.inputs;
  inputs.allow_keys({"rows", "bits", "layout", "row_alignment"});
  return std::make_unique<QuantizeProblem>(read_floats(inputs["rows"], 2),
                                           read_format(inputs, RowLayout::fused));
}

std::unique_ptr<Problem> awkward_quantize(std::uint64_t seed, int round) {
  Random random(seed, round);
  const int dim = kWidths[round % kWidths.size()];
  HostArray rows(kFloatTypes[round % kFloatTypes.size()],
                 {dim > 200 ? 3 : random.pick({1, 9, 33}), dim});
  for (Row row = 0; row < rows.shape()[0]; ++row) {
    // Whole numbers give ties, and a small spread about a large middle tries the rounded bias.
    const float spread = random.pick({0.0F, 1e-9F, 1e-3F, 1.0F, 1.0F, 15.0F, 2000.0F});
    const float middle = random.pick({0.0F, 0.0F, -1.0F, 100.1F});
    for (int c = 0; c < dim; ++c) {
      const float value = middle + spread * random.signed_unit();
      rows.set_number(row * dim + c, spread == 15 ? std::round(value) : value);
    }
  }
  return std::make_unique<QuantizeProblem>(std::move(rows),
                                           any_format(random, bits_in_turn(seed, round)));
}

}  // namespace

CheckedOperator quantize_check() {
  return {{"quantize_rows"}, read_quantize, awkward_quantize, "bytes"};
}

}  // namespace embsim
