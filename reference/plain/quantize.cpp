#include "reference/plain/quantize.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/ops/preconditions.h"
#include "reference/plain/operators.h"
#include "reference/plain/rows.h"

namespace embsim::plain {
namespace {

float as_half(float value) { return static_cast<float>(Eigen::half(value)); }

/// A row's bytes: where its codes start, and where and of which type its scale and bias are.
struct Parts {
  Parts(const RowFormat& format, int dim)
      : codes(format.layout == RowLayout::tbe ? 4 : 0),
        header(format.layout == RowLayout::tbe ? 0 : (dim * format.bits + 7) / 8),
        type(format.layout == RowLayout::fused && format.bits == 8 ? DType::fp32 : DType::fp16) {}

  int codes;
  int header;
  DType type;
};

/// Each step is in fp32, as in FBGEMM, since the bytes must be equal.
CodedRow encode(const Eigen::ArrayXf& row, int bits) {
  const auto levels = static_cast<float>((1 << bits) - 1);
  const float bias = bits == 8 ? row.minCoeff() : as_half(row.minCoeff());
  const float range = row.maxCoeff() - bias;
  float scale = bits == 8 ? range / levels : as_half(range / levels);
  if (bits < 8 && scale == 0) scale = 1;
  const float inverse = bits == 8 ? levels / (range + 1e-8F) : 1 / scale;

  CodedRow coded{scale, bias, {}};
  for (const float value : row) {
    coded.codes.push_back(std::clamp(std::lrint((value - bias) * inverse), 0L, (1L << bits) - 1));
  }
  return coded;
}

/// Copies, since a row may start at any address. Returns whether the type holds the values.
bool store(const Eigen::ArrayXd& values, DType type, std::uint8_t* to) {
  std::vector<float> aligned(values.size());
  write_row({aligned.data(), type}, values);
  std::memcpy(to, aligned.data(), values.size() * size_of(type));
  return read_row({aligned.data(), type}, static_cast<int>(values.size())).allFinite();
}

bool write_quantized(const Eigen::ArrayXd& row, const RowFormat& format, std::uint8_t* bytes) {
  if (format.bits == 16) return store(row, DType::fp16, bytes);
  const Parts parts(format, static_cast<int>(row.size()));
  const CodedRow coded = encode(row.cast<float>(), format.bits);
  for (int c = 0; c < row.size(); ++c) {
    bytes[parts.codes + c * format.bits / 8] |= coded.codes[c] << (c * format.bits % 8);
  }
  return store(Eigen::Array2d(coded.scale, coded.bias), parts.type, bytes + parts.header);
}

}  // namespace

CodedRow read_coded_row(const TableView& table, Row row) {
  const auto* bytes = static_cast<const std::uint8_t*>(table.weights.data()) + row * table.stride();
  const int bits = table.format.bits;
  const Parts parts(table.format, table.dim);
  std::array<float, 2> aligned{};
  std::memcpy(aligned.data(), bytes + parts.header, std::size_t{2} * size_of(parts.type));
  const Eigen::ArrayXf header = read_row({aligned.data(), parts.type}, 2).cast<float>();

  CodedRow coded{header[0], header[1], {}};
  for (int c = 0; c < table.dim; ++c) {
    coded.codes.push_back((bytes[parts.codes + c * bits / 8] >> (c * bits % 8)) % (1 << bits));
  }
  return coded;
}

void quantize_rows(Stream& stream, const TableView& rows, const RowFormat& format,
                   View<std::uint8_t> out) {
  stream.fill(out, 0);
  for (Row r = 0; r < rows.rows(); ++r) {
    const Eigen::ArrayXd row = read_row(elements_from(rows.weights, r * rows.dim), rows.dim);
    if (!row.allFinite() || !write_quantized(row, format, &out[r * format.row_bytes(rows.dim)]))
      throw error_for(Fault::unquantizable_row, r);
  }
}

}  // namespace embsim::plain
