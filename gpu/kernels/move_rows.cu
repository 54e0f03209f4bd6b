#include "core/portable/move_rows.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/portable/half.h"
#include "core/portable/stochastic_rounding.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/packs.h"
#include "gpu/kernels/stream.h"

// A warp takes 32 changes of lines at a time, and each lane finds the rows of one. Teams of lanes,
// as many as the widest row has packs, then move the rows. A team loads the same pack of four lines
// and of the four rows that replace them, and only then stores any, so the link to the host is busy
// both ways. One lane both reads and overwrites a line's pack, and so needs no barrier between the
// two. The link bounds this kernel, so its grid is capped and leaves the GPU to other streams.

namespace embsim::EMBSIM_GPU {
namespace {

constexpr int kRowsInFlight = 4;
/// This is about two blocks for each multiprocessor of an H100, with 4 MB of 512-byte rows in
/// flight.
constexpr int kMostBlocks = 256;

/// A row in its table.
struct Home {
  void* data;
  Row row;
  int table;
  int packs;  ///< 0 if there is no row.
  DType dtype;
};

/// A change of a line, with its addresses.
struct Move {
  void* line;
  Home written_back, fetched;
};

/// Sixteen bytes, for lines that have the type of all their tables.
struct BytePack {
  __device__ static BytePack load(StoredRow from, int pack) {
    return {static_cast<const uint4*>(from.data)[pack]};
  }
  template <class Round>
  __device__ void store(DType /*own*/, StoredRow to, int pack, const Round& /*round*/) const {
    static_cast<uint4*>(to.data)[pack] = bits;
  }

  uint4 bits;
};

/// Elements of any float type. If a line and a table differ in type, one of them is fp32.
template <int kCount>
struct ElementPack {
  using Wide = Word<4 * kCount>;
  using Narrow = Word<2 * kCount>;

  __device__ static ElementPack load(StoredRow from, int pack) {
    ElementPack loaded{};
    if (from.dtype == DType::fp32) {
      loaded.wide = static_cast<const Wide*>(from.data)[pack];
    } else {
      loaded.narrow = static_cast<const Narrow*>(from.data)[pack];
    }
    return loaded;
  }

  /// `round(value, column)` is applied to each element that is narrowed.
  template <class Round>
  __device__ void store(DType own, StoredRow to, int pack, const Round& round) const {
    if (to.dtype == DType::fp32) {
      static_cast<Wide*>(to.data)[pack] = own == DType::fp32 ? wide : widened(own);
    } else {
      static_cast<Narrow*>(to.data)[pack] =
          own == DType::fp32 ? narrowed(to.dtype, pack * kCount, round) : narrow;
    }
  }

  __device__ Wide widened(DType own) const {
    std::uint16_t bits[kCount];
    float values[kCount];
    memcpy(bits, &narrow, sizeof(bits));
#pragma unroll
    for (int c = 0; c < kCount; ++c) {
      values[c] = own == DType::fp16 ? to_float(Half{bits[c]}) : to_float(BFloat16{bits[c]});
    }
    Wide result;
    memcpy(&result, values, sizeof(result));
    return result;
  }

  template <class Round>
  __device__ Narrow narrowed(DType to, int first_column, const Round& round) const {
    float values[kCount];
    std::uint16_t bits[kCount];
    memcpy(values, &wide, sizeof(values));
#pragma unroll
    for (int c = 0; c < kCount; ++c) {
      const float value = round(values[c], first_column + c);
      bits[c] = to == DType::fp16 ? to_half(value).bits : to_bfloat16(value).bits;
    }
    Narrow result;
    memcpy(&result, bits, sizeof(result));
    return result;
  }

  Wide wide;      ///< The elements if they are fp32.
  Narrow narrow;  ///< The elements if they have 16 bits.
};

struct MoveParams {
  RowMoves moves;
  std::int64_t changes;
  int pack_elements;
  int most_packs;  ///< Of the widest row.
  int team_lanes;  ///< A power of two.
};

__device__ Home home_of(const MoveParams& params, LinearId id) {
  if (id < 0) return {};
  const CachedTable table = portable::table_of(params.moves, id);
  const Row row = id - table.first_id;
  return {row_of(table.weights, table.dtype, row, table.dim).data, row, table.number,
          table.dim / params.pack_elements, table.dtype};
}

/// Moves one pack of each of a team's rows, which are every `stride`-th of `count`.
template <class Pack>
__device__ void move_packs(const RowMoves& moves, std::uint64_t step_key, const Move* rows,
                           int count, int stride, int pack) {
  const DType line_type = moves.lines.dtype;
  Pack leaving[kRowsInFlight]{}, arriving[kRowsInFlight]{};
#pragma unroll
  for (int r = 0; r < kRowsInFlight; ++r) {
    const int at = r * stride;
    if (at >= count) continue;
    const auto& [line, old, next] = rows[at];
    if (pack < next.packs) arriving[r] = Pack::load({next.data, next.dtype}, pack);
    if (pack < old.packs) leaving[r] = Pack::load({line, line_type}, pack);
  }
#pragma unroll
  for (int r = 0; r < kRowsInFlight; ++r) {
    const int at = r * stride;
    if (at >= count || pack >= rows[at].written_back.packs) continue;
    const Home& old = rows[at].written_back;
    const portable::StochasticRounding round(old.dtype, step_key, old.table, old.row);
    leaving[r].store(line_type, {old.data, old.dtype}, pack, [&](float value, int column) {
      return moves.stochastic ? round(value, column) : value;
    });
  }
#pragma unroll
  for (int r = 0; r < kRowsInFlight; ++r) {
    const int at = r * stride;
    if (at >= count || pack >= rows[at].fetched.packs) continue;
    arriving[r].store(rows[at].fetched.dtype, {rows[at].line, line_type}, pack,
                      [](float value, int /*column*/) { return value; });
  }
}

/// Neighbouring runs of changes go to different blocks, since those that move a row lie at the
/// front. With two blocks a multiprocessor, a thread may have 128 registers.
template <class Pack>
__global__ void __launch_bounds__(kBlockThreads, 2) move_lines(const MoveParams params) {
  __shared__ Move of_warp[kBlockWarps][kWarpLanes];
  const RowMoves& moves = params.moves;
  const std::int64_t warp = threadIdx.x / kWarpLanes;
  Move* rows = of_warp[warp];
  const int teams = kWarpLanes / params.team_lanes;
  const std::uint64_t step_key = moves.step_key();

  for (std::int64_t first = (warp * gridDim.x + blockIdx.x) * kWarpLanes; first < params.changes;
       first += std::int64_t{gridDim.x} * kBlockThreads) {
    portable::LineChange change;
    if (const std::int64_t i = first + lane_in_warp(); i < params.changes) {
      change = portable::change_at(moves, i);
    }
    const unsigned moving = __ballot_sync(kWholeWarp, change.moves_any());
    if (change.moves_any()) {
      rows[__popc(moving & ((1U << lane_in_warp()) - 1))] = {moves.lines[change.line].data,
                                                             home_of(params, change.written_back),
                                                             home_of(params, change.fetched)};
      if (change.fetched >= 0) moves.owners[change.line] = change.fetched;
    }
    __syncwarp();
    const int count = __popc(moving);
    for (int row = lane_in_warp() / params.team_lanes; row < count; row += teams * kRowsInFlight) {
      for (int pack = lane_in_warp() % params.team_lanes; pack < params.most_packs;
           pack += params.team_lanes) {
        move_packs<Pack>(moves, step_key, rows + row, count - row, teams, pack);
      }
    }
    __syncwarp();  // The next run writes `rows` again.
  }
}

/// Whether every table's rows divide into aligned packs of this many elements.
bool divides_into(const RowMoves& moves, int elements) {
  return std::ranges::all_of(moves.tables_on_host, [&](const CachedTable& table) {
    const auto bytes = static_cast<std::uintptr_t>(elements) * size_of(table.dtype);
    return table.dim % elements == 0 &&
           reinterpret_cast<std::uintptr_t>(table.weights) % bytes == 0;
  });
}

}  // namespace

void move_rows(Stream& stream, const RowMoves& moves) {
  int widest = 1;
  bool converts = false;
  for (const CachedTable& table : moves.tables_on_host) {
    widest = std::max(widest, table.dim);
    converts |= table.dtype != moves.lines.dtype;
  }
  const std::int64_t changes = portable::count_changes(moves);
  const auto launch = [&](auto kernel, int elements) {
    const int packs = ceil_div(widest, elements);
    const auto lanes = static_cast<int>(std::bit_ceil<unsigned>(std::min(packs, kWarpLanes)));
    const auto runs = ceil_div<std::int64_t>(changes, kWarpLanes);
    static_cast<GpuStream&>(stream).launch("move_lines", kernel,
                                           std::min<std::int64_t>(runs, kMostBlocks),
                                           MoveParams{moves, changes, elements, packs, lanes});
  };
  const int in_16_bytes = static_cast<int>(sizeof(BytePack)) / size_of(moves.lines.dtype);
  if (!converts && divides_into(moves, in_16_bytes))
    return launch(move_lines<BytePack>, in_16_bytes);
  if (divides_into(moves, 4)) return launch(move_lines<ElementPack<4>>, 4);
  launch(move_lines<ElementPack<1>>, 1);
}

}  // namespace embsim::EMBSIM_GPU
