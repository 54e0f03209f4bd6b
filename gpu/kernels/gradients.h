#pragma once

#include <algorithm>

#include "core/ops/backward_plan.h"
#include "gpu/kernels/arrivals.h"
#include "gpu/kernels/quads.h"
#include "gpu/kernels/row_team.h"
#include "gpu/kernels/runs.h"

// How backward sums the terms of a row, which the sort has made a run. Every order of addition here
// follows from the run alone, so a row's gradient depends neither on other rows nor on its number.

namespace embsim::EMBSIM_GPU {

/// An output's gradient that needs no clipping, and whose quads are all whole and aligned.
template <class Element>
struct SimpleGradOutput {
  using Loaded = Pack<Element, kQuadColumns>;

  __device__ Loaded load(std::int64_t start, QuadColumns columns) const {
    return load_word_as<Loaded>(data + start + columns.first);
  }
  __device__ static QuadValues unpack(const Loaded& loaded) { return loaded.unpack(); }

  const Element* data;
};

/// The output's gradient, clipped as it is unpacked.
struct GradOutput {
  using Loaded = Quad;

  __device__ Quad load(std::int64_t start, QuadColumns columns) const {
    return Quad::load(data, dtype, start, columns);
  }

  __device__ QuadValues unpack(const Quad& loaded) const {
    QuadValues quad = loaded.unpack(dtype);
#pragma unroll
    for (float& value : quad.values) value = fabsf(value) > clip ? copysignf(clip, value) : value;
    return quad;
  }

  /// Returns `read(gradient)` for the form of this gradient that takes the fewest instructions.
  template <class Read>
  __device__ QuadValues simplified(const Read& read) const {
    if (!is_aligned || clip < INFINITY) return read(*this);
    if (dtype == DType::fp32) return read(SimpleGradOutput<float>{static_cast<const float*>(data)});
    if (dtype == DType::fp16) return read(SimpleGradOutput<Half>{static_cast<const Half*>(data)});
    return read(SimpleGradOutput<BFloat16>{static_cast<const BFloat16*>(data)});
  }

  const void* data;
  DType dtype;
  bool is_aligned;  ///< Whether every quad is whole, and starts at a multiple of its size.
  float clip;
};

/// Each lookup's term, by its position in the batch. A term moves as one word of 16 bytes.
struct Terms {
  __device__ Term operator[](std::int64_t i) const { return load_word_as<Term>(words + i); }
  __device__ void set(std::int64_t i, const Term& term) const { store_word(words + i, term); }

  uint4* words;
};

/// Sums the few terms of `run`, in the order of the batch. The team's lanes load one term each, and
/// take turns to broadcast them. The gradient at `held_start` is already in `held`. The whole warp
/// calls, and a team without such a run passes none.
__device__ inline QuadValues sum_short_run(const RowTeam& team, Run run, const std::int32_t* order,
                                           Terms terms, const GradOutput& grad,
                                           std::int64_t held_start, const Quad& held) {
  constexpr int kInFlight = RowTeam::kLeastSize;
  constexpr std::int64_t kNoLoad = -1;
  const int lanes = team.lanes();
  QuadValues sum{};
#pragma unroll 1
  for (int done = 0; __any_sync(kWholeWarp, done < run.count); done += lanes) {
    const int left = run.count - done;
    const int lane = lane_in_warp() & (lanes - 1);
    Term mine = lane < left ? terms[order[run.first + done + lane]] : Term{kNoLoad, 0, 0};
    if (mine.grad_start == held_start) mine.grad_start = kNoLoad;
#pragma unroll 1
    for (int turn = 0; turn < lanes && __any_sync(kWholeWarp, turn < left); turn += kInFlight) {
      Quad loaded[kInFlight];
#pragma unroll
      for (int r = 0; r < kInFlight; ++r) {
        const std::int64_t start = __shfl_sync(kWholeWarp, mine.grad_start, turn + r, lanes);
        loaded[r] = start == kNoLoad ? held : grad.load(start, team.columns());
      }
#pragma unroll
      for (int r = 0; r < kInFlight; ++r) {
        const float scale = __shfl_sync(kWholeWarp, mine.scale, turn + r, lanes);
        if (turn + r < left) add_scaled(sum, scale, grad.unpack(loaded[r]));
      }
    }
  }
  return sum;
}

/// A long run is cut into tiles, counted from its start, so that a popular row is shared among
/// warps. A remainder that is too short to be a tile joins the last one.
struct Tile {
  static constexpr int kLeastTerms = kWarpLanes;  ///< Also the length from which a run is long.
  static constexpr int kUsualTerms = 256;
  static constexpr int kMostTerms = kUsualTerms + kLeastTerms - 1;

  __device__ static bool is_long(Run run) { return run.count >= kLeastTerms; }
  /// The number of tiles in a long run.
  __device__ static int count_in(Run run) { return (run.count - kLeastTerms) / kUsualTerms + 1; }
  /// The tile that holds a sorted position of a long run.
  __device__ static Tile at(Run run, int position) {
    return {run, std::min((position - run.first) / kUsualTerms, count_in(run) - 1)};
  }

  __device__ int first() const { return run.first + number * kUsualTerms; }
  __device__ int end() const {
    return number + 1 == count_in(run) ? run.first + run.count : first() + kUsualTerms;
  }
  /// Where the tile's sum is kept. Tiles start at least `kLeastTerms` apart, so no two share a
  /// slot.
  __device__ int slot() const { return first() / kLeastTerms; }

  Run run;
  int number;
};

/// Sums one tile's `count` terms, which lie in shared memory, in their order. An id that a bag
/// repeats gives neighbouring terms the same row of the gradient, which is loaded once.
template <class Gradient>
__device__ QuadValues sum_tile(const Term* terms, int count, const Gradient& grad,
                               QuadColumns columns) {
  constexpr int kInFlight = 8;
  QuadValues sum{};
  QuadValues row{};
  std::int64_t last_start = -1;
#pragma unroll 1
  for (int first = 0; first < count; first += kInFlight) {
    typename Gradient::Loaded loaded[kInFlight] = {};
    bool is_new[kInFlight];
#pragma unroll
    for (int r = 0; r < kInFlight; ++r) {
      const std::int64_t start = first + r < count ? terms[first + r].grad_start : last_start;
      is_new[r] = start != last_start;
      if (is_new[r]) loaded[r] = grad.load(start, columns);
      last_start = start;
    }
#pragma unroll
    for (int r = 0; r < kInFlight; ++r) {
      if (is_new[r]) row = grad.unpack(loaded[r]);
      if (first + r < count) add_scaled(sum, terms[first + r].scale, row);
    }
  }
  return sum;
}

/// The sums of long runs. A run's tiles are the leaves of a tree in which a node has up to 32
/// children. The warp that finishes a node's last child adds up all of them, in their order, so no
/// warp waits for another and timing changes no bit. A node takes the slot of its first tile. Each
/// slice of 32 quads has a tree of its own.
struct RunSums {
  static constexpr int kChildren = 32;

  /// The counters that `arrivals` needs for each slot.
  __host__ __device__ int slices() const { return ceil_div(quads, kWarpLanes); }

  /// One quad of a long run's whole sum, once the kernel that calls `add` has ended.
  __device__ Quad total(Run run, int quad) const { return {*at({run, 0}, quad)}; }

  /// Hands in the sum of one slice of a tile. The whole warp calls.
  __device__ void add(Tile tile, int quad, bool in_row, QuadValues sum) const {
    const int tiles = Tile::count_in(tile.run);
    if (in_row) store_word(at(tile, quad), sum);
    // Each child on this level covers `span` tiles.
    for (int level = 0, span = 1; span < tiles; ++level, span *= kChildren) {
      tile.number &= -(span * kChildren);
      const int children = std::min(+kChildren, ceil_div(tiles - tile.number, span));
      if (children == 1) continue;
      // A node with several children starts with a full tile, which has a slot for every level.
      const std::int64_t counter = std::int64_t{tile.slot() + level} * slices() + quad / kWarpLanes;
      if (!arrives_last(arrivals + counter, children)) return;
      if (in_row) store_word(at(tile, quad), sum_children(tile, span, children, quad));
    }
  }

  uint4* sums;
  int* arrivals;  ///< How many children each node has heard from. All start at 0.
  int quads;      ///< The quads of a slot, which suffice for the widest table.

 private:
  __device__ uint4* at(Tile tile, int quad) const {
    return sums + std::int64_t{tile.slot()} * quads + quad;
  }

  __device__ QuadValues sum_children(Tile node, int span, int children, int quad) const {
    constexpr int kInFlight = 8;
    QuadValues sum{};
    for (int first = 0; first < children; first += kInFlight) {
      Quad loaded[kInFlight] = {};
#pragma unroll
      for (int r = 0; r < kInFlight; ++r) {
        const Tile child{node.run, node.number + (first + r) * span};
        if (first + r < children) loaded[r].bits = *at(child, quad);
      }
#pragma unroll
      for (const Quad& child : loaded) add_scaled(sum, 1, child.unpack(DType::fp32));
    }
    return sum;
  }
};

}  // namespace embsim::EMBSIM_GPU
