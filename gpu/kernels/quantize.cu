#include <algorithm>
#include <bit>

#include "core/portable/quantize.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/quads.h"
#include "gpu/kernels/stream.h"

// A block quantises consecutive rows, whose floats and whose bytes are each one span of memory. It
// copies the floats to shared memory, and in the end the bytes from there, in aligned chunks of 16
// bytes, whatever the rows' width, format and address. In between, a team of up to 32 lanes takes a
// row, with a quad for each lane at a time: once to find its range, and once to choose its codes.

namespace embsim::EMBSIM_GPU {
namespace {

/// The room of a block for floats, and for quantised rows. Each holds the widest row.
constexpr int kFloatBytes = kMaxDim * sizeof(float);
constexpr int kCodedBytes = kMaxDim * sizeof(Half);

struct QuantizeParams {
  const std::uint8_t* floats;
  std::uint8_t* out;
  std::int64_t rows;
  RowCoding coding;
  DType dtype;
  int dim;
  int float_stride;  ///< The bytes of a row of floats.
  int coded_stride;  ///< The bytes of a quantised row.
  int unpadded;      ///< The bytes of a quantised row before its padding.
  int block_rows;
  int lanes;  ///< The size of a team, which is a power of two.
  FaultLog faults;
};

/// How far past the start of a chunk an address lies.
__device__ int skew_of(const std::uint8_t* address) {
  return static_cast<int>(reinterpret_cast<std::uintptr_t>(address) % kChunkBytes);
}

/// Copies up to `kMostBytes` between addresses of the same skew. The whole block calls.
template <int kMostBytes>
__device__ void copy_span(const std::uint8_t* from, std::uint8_t* to, int bytes) {
  constexpr int kInFlight = kMostBytes / kChunkBytes / kBlockThreads;
  const int thread = static_cast<int>(threadIdx.x);
  const int head = std::min(bytes, (kChunkBytes - skew_of(from)) % kChunkBytes);
  const int chunks = (bytes - head) / kChunkBytes;
  uint4 loaded[kInFlight] = {};
#pragma unroll
  for (int k = 0; k < kInFlight; ++k) {
    const int chunk = k * kBlockThreads + thread;
    if (chunk < chunks) loaded[k] = reinterpret_cast<const uint4*>(from + head)[chunk];
  }
  const int loose = thread < head ? thread : thread + chunks * kChunkBytes;
  if (loose < bytes) to[loose] = from[loose];
#pragma unroll
  for (int k = 0; k < kInFlight; ++k) {
    const int chunk = k * kBlockThreads + thread;
    if (chunk < chunks) reinterpret_cast<uint4*>(to + head)[chunk] = loaded[k];
  }
}

/// The least and the greatest value of a row. A value that is not finite makes `high` infinite.
class RowRange {
 public:
  __device__ void add(float value, int column) {
    low_ = fminf(low_, value);
    high_ = fabsf(value) < INFINITY ? fmaxf(high_, value) : INFINITY;
    const unsigned sign = std::bit_cast<unsigned>(value) >> 31;
    if (value == 0) first_zero_ = std::min(first_zero_, 2U * column + sign);
  }

  /// Gives each lane the range of its whole team. The whole warp calls.
  __device__ void join(int lanes) {
    for (int distance = lanes / 2; distance > 0; distance /= 2) {
      low_ = fminf(low_, __shfl_xor_sync(kWholeWarp, low_, distance));
      high_ = fmaxf(high_, __shfl_xor_sync(kWholeWarp, high_, distance));
      first_zero_ = std::min(first_zero_, __shfl_xor_sync(kWholeWarp, first_zero_, distance));
    }
  }

  __device__ float low() const { return signed_as_first(low_); }
  __device__ float high() const { return signed_as_first(high_); }

 private:
  /// The sign of a zero is stored. A scan of the row would keep that of the first, and so does
  /// this.
  __device__ float signed_as_first(float value) const {
    return value == 0 ? std::bit_cast<float>(first_zero_ << 31) : value;
  }

  float low_ = INFINITY;
  float high_ = -INFINITY;
  unsigned first_zero_ = ~0U;  ///< Twice the column of the first zero, plus its sign bit.
};

/// Writes the codes of one quad, which fill whole bytes unless the row ends among them.
__device__ void write_codes(const RowCoding& coding, const portable::RowQuantizer& quantizer,
                            QuadColumns columns, const QuadValues& quad, std::uint8_t* row) {
  std::uint64_t codes = 0;
#pragma unroll
  for (int c = 0; c < kQuadColumns; ++c) {
    const float value = quad.values[c];
    const unsigned code = coding.bits == 16 ? narrow<Half>(value).bits : quantizer.code_of(value);
    if (columns.has(c)) codes |= std::uint64_t{code} << c * coding.bits;
  }
  const int first = columns.first * coding.bits / 8;
  const int end = std::min(first + kQuadColumns * coding.bits / 8, coding.code_bytes);
  for (int at = first; at < end; ++at, codes >>= 8) {
    row[coding.codes_at + at] = static_cast<std::uint8_t>(codes);
  }
}

/// Quantises a row in shared memory. The team's first lane learns whether the row fits its format.
/// The whole warp calls, and a team without a row passes a `dim` of 0.
__device__ bool quantize_row(const QuantizeParams& params, const void* floats, int dim,
                             std::uint8_t* out) {
  const int member = lane_in_warp() & (params.lanes - 1);
  const auto for_each_quad = [&](const auto& visit) {
    for (int quad = member; quad * kQuadColumns < dim; quad += params.lanes) {
      const auto columns = QuadColumns::of(quad, dim);
      visit(columns, Quad::load(floats, params.dtype, 0, columns).unpack(params.dtype));
    }
  };

  RowRange range;
  for_each_quad([&](QuadColumns columns, const QuadValues& quad) {
#pragma unroll
    for (int c = 0; c < kQuadColumns; ++c) {
      if (columns.has(c)) range.add(quad.values[c], columns.first + c);
    }
  });
  range.join(params.lanes);
  if (dim == 0) return true;

  const RowCoding& coding = params.coding;
  const portable::RowQuantizer quantizer(coding.bits, range.low(), range.high());
  for_each_quad([&](QuadColumns columns, const QuadValues& quad) {
    write_codes(coding, quantizer, columns, quad, out);
  });
  for (int at = params.unpadded + member; at < params.coded_stride; at += params.lanes) out[at] = 0;
  if (member != 0) return true;
  if (coding.bits < 16) return quantizer.write_header(coding, out) && range.high() < INFINITY;
  return portable::fits_half(range.low()) && portable::fits_half(range.high());
}

EMBSIM_KERNEL quantize_spans(const QuantizeParams params) {
  __shared__ uint4 float_chunks[kFloatBytes / kChunkBytes + 1];
  __shared__ uint4 coded_chunks[kCodedBytes / kChunkBytes + 1];
  const Row first_row = std::int64_t{blockIdx.x} * params.block_rows;
  const auto rows = static_cast<int>(std::min<Row>(params.block_rows, params.rows - first_row));
  const std::uint8_t* from = params.floats + first_row * params.float_stride;
  std::uint8_t* to = params.out + first_row * params.coded_stride;
  std::uint8_t* floats = reinterpret_cast<std::uint8_t*>(float_chunks) + skew_of(from);
  std::uint8_t* coded = reinterpret_cast<std::uint8_t*>(coded_chunks) + skew_of(to);

  copy_span<kFloatBytes>(from, floats, rows * params.float_stride);
  __syncthreads();
  const int teams = kBlockThreads / params.lanes;
  for (std::int64_t row = threadIdx.x / params.lanes; __any_sync(kWholeWarp, row < rows);
       row += teams) {
    const bool fits = quantize_row(params, floats + row * params.float_stride,
                                   row < rows ? params.dim : 0, coded + row * params.coded_stride);
    if (!fits) params.faults.note(Fault::unquantizable_row, first_row + row);
  }
  __syncthreads();
  copy_span<kCodedBytes>(coded, to, rows * params.coded_stride);
}

}  // namespace

void quantize_rows(Stream& stream, const TableView& rows, const RowFormat& format,
                   View<std::uint8_t> out) {
  auto& gpu = static_cast<GpuStream&>(stream);
  const int float_stride = rows.dim * size_of(rows.weights.dtype());
  const int coded_stride = format.row_bytes(rows.dim);
  const int block_rows = std::min(kFloatBytes / float_stride, kCodedBytes / coded_stride);
  const auto lanes =
      std::bit_floor<unsigned>(std::clamp(kBlockThreads / block_rows, 1, kWarpLanes));
  gpu.launch("quantize_spans", quantize_spans, ceil_div<std::int64_t>(rows.rows(), block_rows),
             QuantizeParams{.floats = static_cast<const std::uint8_t*>(rows.weights.data()),
                            .out = out.data(),
                            .rows = rows.rows(),
                            .coding = RowCoding(format, rows.dim),
                            .dtype = rows.weights.dtype(),
                            .dim = rows.dim,
                            .float_stride = float_stride,
                            .coded_stride = coded_stride,
                            .unpadded = RowFormat{format.bits, format.layout}.row_bytes(rows.dim),
                            .block_rows = block_rows,
                            .lanes = static_cast<int>(lanes),
                            .faults = gpu.faults()});
}

}  // namespace embsim::EMBSIM_GPU
