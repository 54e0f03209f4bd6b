#include "reference/plain/quantize.h"

#include <algorithm>

#include "check/any_input.h"
#include "check/exact_problem.h"
#include "core/ops/preconditions.h"
#include "embsim/quantize.h"

namespace embsim {
namespace {

/// The outputs are "bytes" and, below 16 bits, what those say: "scale", "bias" and "codes". The
/// parts are the rows.
struct QuantizeInputs {
  HostArray rows;  ///< The rows to quantise, in two dimensions.
  RowFormat format{.layout = RowLayout::fused};

  static std::string_view op() { return "quantize_rows"; }
  int dim() const { return static_cast<int>(rows.shape()[1]); }
  Parts parts() const { return all_parts(rows.shape()[0]); }
  Row part_of(const WrongValue& value) const { return value.position / width_of(value.output); }
  QuantizeInputs only(const Parts& kept) const { return {pick(rows, kept, dim()), format}; }

  void describe(CaseIo& io) {
    describe_format(io, format);
    if (io.required("rows", rows, [](const Value& given) { return read_floats(given, 2); }))
      require_count(rows.shape()[1], kMaxDim, "rows' width");
  }

  Outputs run(Stream& stream) const {
    CallArrays arrays(stream);
    quantize_rows(stream, {arrays.input(rows.view()), dim()}, format,
                  arrays.output<std::uint8_t>("bytes", rows.shape()[0] * format.row_bytes(dim())));
    Outputs outputs = arrays.take_outputs();
    if (format.bits == 16) return outputs;

    const TableView table{outputs["bytes"].view(), dim(), format};
    std::vector<float> scales, biases;
    std::vector<std::int64_t> codes;
    for (Row row = 0; row < rows.shape()[0]; ++row) {
      const plain::CodedRow coded = plain::read_coded_row(table, row);
      scales.push_back(coded.scale);
      biases.push_back(coded.bias);
      codes.insert(codes.end(), coded.codes.begin(), coded.codes.end());
    }
    outputs.insert(
        {{"scale", HostArray(scales)}, {"bias", HostArray(biases)}, {"codes", HostArray(codes)}});
    return outputs;
  }

  /// The elements that an output has for each row.
  int width_of(const std::string& name) const {
    return name == "bytes" ? format.row_bytes(dim()) : name == "codes" ? dim() : 1;
  }

  std::string place_in(const std::string& name, std::int64_t position) const {
    const int width = width_of(name);
    return fmt::format("row {}, {}", position / width,
                       width == 1 ? name : fmt::format("{}[{}]", name, position % width));
  }
};

std::unique_ptr<Problem> awkward_quantize(Draw& draw) {
  Random random(draw.seed, draw.round);
  const int dim = draw.dim(kWidths[draw.round % kWidths.size()]);
  Row height = draw.at_most("max_rows", dim > 200 ? 3 : random.pick({1, 9, 33}));
  if (draw.given) {  // A row for each lookup, since a tall table's output would take real memory.
    const Row lookups = std::ssize(draw.given->batch.indices);
    height = std::min({lookups, draw.given->rows.front(), Row{1 << 21} / dim});
  }
  HostArray rows(draw.float_type("dtype", kFloatTypes[draw.round % kFloatTypes.size()]),
                 {height, dim});
  for (Row row = 0; row < rows.shape()[0]; ++row) {
    // Whole numbers give ties, and a small spread about a large middle tries the rounded bias.
    const float spread = random.pick({0.0F, 1e-9F, 1e-3F, 1.0F, 1.0F, 15.0F, 2000.0F});
    const float middle = random.pick({0.0F, 0.0F, -1.0F, 100.1F});
    for (int c = 0; c < dim; ++c) {
      const float value = middle + spread * random.signed_unit();
      rows.set_number(row * dim + c, spread == 15 ? std::round(value) : value);
    }
  }
  return exact_problem(QuantizeInputs{rows, any_format(random, draw, bits_in_turn(draw))});
}

/// Quantises all of the first table to 8 bits. A row counts as a lookup.
Workload time_quantize(Arena& arena, const WorkloadData& data) {
  const TableSpec& table = data.tables.front();
  const TableView rows{arena.weights_of(table), table.dim};
  const View out = arena.array<std::uint8_t>(table.rows * RowFormat().row_bytes(table.dim));
  return {
      [kept = arena.shared_from_this(), rows, out] { quantize_rows(kept->stream, rows, {}, out); },
      static_cast<double>(table.rows), static_cast<double>(rows.weights.bytes() + out.size())};
}

}  // namespace

CheckedOperator quantize_check() {
  return exact_operator(QuantizeInputs{}, awkward_quantize, time_quantize, "bytes",
                        {.has_rows = true});
}

}  // namespace embsim
