#include "core/portable/quantize.h"

#include "core/ops/preconditions.h"
#include "reference/simd/operators.h"
#include "reference/simd/stream.h"

namespace embsim::simd {
namespace {

/// The step that quantises one row into bytes that are zero. It returns whether the row fits its
/// format.
class QuantizeRow {
 public:
  QuantizeRow(const TableView& rows, const RowFormat& format, std::uint8_t* out)
      : rows_(rows.weights.data()),
        out_(out),
        coding_(format, rows.dim),
        dim_(rows.dim),
        stride_(format.row_bytes(rows.dim)),
        dtype_(rows.weights.dtype()) {}

  bool operator()(Row row) const {
    std::uint8_t* out = out_ + row * stride_;
    float low = at(row, 0);
    float high = low;
    bool finite = true;
    for (int c = 0; c < dim_; ++c) {
      const float value = at(row, c);
      low = value < low ? value : low;
      high = value > high ? value : high;
      finite = finite && fabsf(value) < INFINITY;
    }
    if (!finite) return false;
    if (coding_.bits == 16) {
      for (int c = 0; c < dim_; ++c) {
        portable::write_unaligned(out + c * sizeof(Half), to_half(at(row, c)));
      }
      return portable::fits_half(low) && portable::fits_half(high);
    }

    const portable::RowQuantizer quantizer(coding_.bits, low, high);
    for (int c = 0; c < dim_; ++c) {
      const int bit = c * coding_.bits;
      out[coding_.codes_at + bit / 8] |= quantizer.code_of(at(row, c)) << bit % 8;
    }
    return quantizer.write_header(coding_, out);
  }

  static Error error(Row row) { return error_for(Fault::unquantizable_row, row); }

 private:
  float at(Row row, int column) const { return load_element(rows_, dtype_, row * dim_ + column); }

  const void* rows_;
  std::uint8_t* out_;
  RowCoding coding_;
  int dim_;
  int stride_;
  DType dtype_;
};

}  // namespace

void quantize_rows(Stream& stream, const TableView& rows, const RowFormat& format,
                   View<std::uint8_t> out) {
  stream.fill(out, 0);
  static_cast<SimdStream&>(stream).require(rows.rows(), QuantizeRow(rows, format, out.data()));
}

}  // namespace embsim::simd
