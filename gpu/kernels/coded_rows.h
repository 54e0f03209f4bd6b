#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "gpu/kernels/quads.h"
#include "gpu/kernels/threads.h"

// How a warp reads quantised rows, which may start at any byte. It lists the aligned chunks of 16
// bytes that hold its rows, loads them with a lane for each chunk, and keeps them in shared memory.
// Teams of 4 to 32 lanes then decode a row each from there, with four quads for each lane. A row
// that is wider than a team's quads is read in tiles.

namespace embsim::EMBSIM_GPU {

/// The chunks that a lane loads before it uses any.
inline constexpr int kChunksInFlight = 6;
/// The quads of a row that a lane decodes.
inline constexpr int kLaneQuads = 4;

/// How a warp shares out the rows of one quantised table.
struct CodedLayout {
  CodedLayout() = default;
  /// Every row starts at a multiple of `alignment`.
  CodedLayout(const ForwardSegment& table, int alignment)
      : coding(table.coding), dim(table.dim), stride(table.stride) {
    const int lanes_needed = ceil_div(dim, kLaneQuads * kQuadColumns);
    lanes = static_cast<int>(std::bit_ceil<unsigned>(std::clamp(lanes_needed, 4, kWarpLanes)));
    tiles = ceil_div(lanes_needed, lanes);
    const auto most_chunks = [=](int at, int bytes) {
      return ceil_div(kChunkBytes - alignment + at % alignment + bytes, kChunkBytes);
    };
    code_chunks = most_chunks(coding.codes_at, std::min(tile_bytes(), coding.code_bytes));
    chunks = code_chunks + most_chunks(coding.header_at, header_bytes());
    turns = std::min(lanes, kChunksInFlight * lanes / chunks);
  }

  /// The greatest power of two, up to a chunk's size, that divides the address of every row.
  static int alignment_of(const ForwardSegment& table) {
    const auto address = reinterpret_cast<std::uintptr_t>(table.weights);
    return 1 << std::countr_zero(address | table.stride | kChunkBytes);
  }

  __host__ __device__ int header_bytes() const { return coding.wide_header ? 8 : 4; }
  __host__ __device__ int tile_bytes() const {
    return lanes * kLaneQuads * kQuadColumns * coding.bits / 8;
  }
  /// This lane's number within its team.
  __device__ int member() const { return lane_in_warp() & (lanes - 1); }
  /// The columns of this lane's quad `q`. Neighbouring lanes have neighbouring quads.
  __device__ QuadColumns columns(int tile, int q) const {
    return QuadColumns::of((tile * kLaneQuads + q) * lanes + member(), dim);
  }

  bool operator==(const CodedLayout&) const = default;

  RowCoding coding;
  int dim = 0;
  int stride = 0;
  int lanes = 0;        ///< The size of a team.
  int tiles = 0;        ///< The tiles of a row.
  int code_chunks = 0;  ///< The most chunks that the codes of a tile can touch.
  int chunks = 0;       ///< Those, and then the most that the header can touch.
  int turns = 0;        ///< The rows that a team can have in shared memory at once.
};

/// A quantised row in global memory, or none.
struct CodedRow {
  __device__ static CodedRow of(const ForwardSegment& table, Row row) {
    const auto first = reinterpret_cast<std::uintptr_t>(table.weights);
    const std::uintptr_t end = first + table.rows * table.stride;
    const std::uintptr_t start = first + row * table.stride;
    const std::uintptr_t last = start + table.stride - 1;
    return {start, start - start % kChunkBytes < first || (last | (kChunkBytes - 1)) >= end};
  }

  std::uintptr_t address;  ///< This is 0 for no row.
  bool at_edge;            ///< Whether a chunk of the row reaches outside the table.
};

/// One warp's rows in shared memory.
class StagedRows {
 public:
  __device__ static StagedRows& of_warp() {
    __shared__ StagedRows staged[kBlockWarps];
    return staged[threadIdx.x / kWarpLanes];
  }

  /// Replaces the rows by one tile of each lane's `row`. At most `layout.turns` lanes of a team may
  /// have a row. The whole warp calls.
  __device__ void load(const CodedLayout& layout, int tile, CodedRow row, float weight) {
    const unsigned holders = __ballot_sync(kWholeWarp, row.address != 0);
    const int rank = __popc(holders & ((1U << lane_in_warp()) - 1));
    __syncwarp();
    if (row.address != 0) sources_[rank] = row.address | (row.at_edge ? kAtEdge : 0);
    __syncwarp();
    load_chunks(layout, tile, __popc(holders) * layout.chunks);
    __syncwarp();

    Decoder decoder{0, 0, 0, kNoRow};
    if (row.address != 0) {
      const RowCoding& coding = layout.coding;
      const int first = rank * layout.chunks * kChunkBytes;
      const auto within_chunk = [=](int at) {
        return static_cast<int>((row.address + at) % kChunkBytes);
      };
      const int header = first + layout.code_chunks * kChunkBytes + within_chunk(coding.header_at);
      const ScaleAndBias steps =
          coding.header_from(reinterpret_cast<const std::uint8_t*>(chunks_) + header);
      decoder = {steps.scale, steps.bias, weight, first + within_chunk(coding.codes_at)};
    }
    decoders_[lane_in_warp()] = decoder;
    __syncwarp();
  }

  /// Calls `visit(q, values, weight)` for each of this lane's quads of the row that its team's
  /// member `turn` has loaded, if there is one. Values past the row's end mean nothing.
  template <class Visit>
  __device__ void decode(const CodedLayout& layout, int tile, int turn, const Visit& visit) const {
    const Decoder decoder = decoders_[lane_in_warp() - layout.member() + turn];
    if (decoder.codes_at == kNoRow) return;
    const int bits = layout.coding.bits;
#pragma unroll
    for (int q = 0; q < kLaneQuads; ++q) {
      if (!layout.columns(tile, q).has(0)) return;
      const unsigned codes = word_at(decoder.codes_at + layout.columns(0, q).first * bits / 8);
      QuadValues quad;
#pragma unroll
      for (int c = 0; c < kQuadColumns; ++c) {
        const float code = exact_float(codes >> c * bits & ((1U << bits) - 1));
        quad.values[c] = code * decoder.scale + decoder.bias;
      }
      visit(q, quad, decoder.weight);
    }
  }

 private:
  static constexpr std::uintptr_t kAtEdge = std::uintptr_t{1} << 63;
  static constexpr int kNoRow = -1;

  struct alignas(16) Decoder {
    float scale;
    float bias;
    float weight;
    int codes_at;  ///< A byte of `chunks_`.
  };

  /// Where one of `chunks_` comes from.
  struct Chunk {
    const std::uint8_t* row;
    int at;  ///< Counted from the row's start, so the first chunk's may be negative.
    bool is_needed;
    bool at_edge;
  };

  /// Converts a number below 2^23 by an addition, which a GPU does faster than a conversion.
  __device__ static float exact_float(unsigned number) {
    return std::bit_cast<float>(std::bit_cast<unsigned>(0x1p23F) | number) - 0x1p23F;
  }

  /// The four bytes of `chunks_` from `at` on. A header always follows codes, so all are there.
  __device__ unsigned word_at(unsigned at) const {
    const unsigned* words = reinterpret_cast<const unsigned*>(chunks_) + at / 4;
    return static_cast<unsigned>((std::uint64_t{words[1]} << 32 | words[0]) >> at % 4 * 8);
  }

  __device__ Chunk chunk(const CodedLayout& layout, int tile, unsigned number) const {
    const std::uintptr_t source = sources_[number / layout.chunks];
    const auto in_row = static_cast<int>(number % layout.chunks);
    const bool of_header = in_row >= layout.code_chunks;
    const RowCoding& coding = layout.coding;
    const int skipped = tile * layout.tile_bytes();
    const int first = of_header ? coding.header_at : coding.codes_at + skipped;
    const int bytes = of_header ? layout.header_bytes()
                                : std::min(layout.tile_bytes(), coding.code_bytes - skipped);
    const int at = first - static_cast<int>((source + first) % kChunkBytes) +
                   (of_header ? in_row - layout.code_chunks : in_row) * kChunkBytes;
    return {address_of<std::uint8_t>(source), at, at < first + bytes, (source & kAtEdge) != 0};
  }

  /// A header is mostly in a chunk that also holds codes. One instruction then loads it for both.
  __device__ void load_chunks(const CodedLayout& layout, int tile, int count) {
    uint4 loaded[kChunksInFlight] = {};
    unsigned partial = 0;
#pragma unroll
    for (int k = 0; k < kChunksInFlight; ++k) {
      const int number = k * kWarpLanes + lane_in_warp();
      if (number >= count) continue;
      const Chunk from = chunk(layout, tile, number);
      if (from.at_edge && (from.at < 0 || from.at + kChunkBytes > layout.stride)) {
        partial |= 1U << k;
      } else if (from.is_needed) {
        loaded[k] = __ldg(reinterpret_cast<const uint4*>(from.row + from.at));
      }
    }
#pragma unroll
    for (int k = 0; k < kChunksInFlight; ++k) {
      const int number = k * kWarpLanes + lane_in_warp();
      if (number < count) chunks_[number] = loaded[k];
    }
    for (; partial != 0; partial &= partial - 1) {
      const int number = (__ffs(partial) - 1) * kWarpLanes + lane_in_warp();
      const Chunk from = chunk(layout, tile, number);
      std::uint8_t bytes[kChunkBytes];
#pragma unroll
      for (int b = 0; b < kChunkBytes; ++b) {
        bytes[b] = in_range(from.at + b, layout.stride) ? __ldg(from.row + from.at + b) : 0;
      }
      store_word(chunks_ + number, bytes);
    }
  }

  uint4 chunks_[kChunksInFlight * kWarpLanes];
  Decoder decoders_[kWarpLanes];        ///< By the lane that has the row.
  std::uintptr_t sources_[kWarpLanes];  ///< The rows' addresses, without gaps.
};

}  // namespace embsim::EMBSIM_GPU
