#include <cmath>

#include "core/portable/half.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/stream.h"
#include "gpu/kernels/tags.h"

// Chooses the rows that a round of eviction removes, with one thread for each slot.
//
// The oldest rows are found by a radix select. A row's seniority is a number of 20 bytes: its last
// lookup, its table and its key. Each pass counts the next byte of the rows that match the bytes
// chosen so far, and the block that finishes last chooses the value in which the boundary lies. A
// pass returns at once if all rows agree in its byte, or if the boundary is already between two
// values. So few of the passes read the rows, and the host never waits to learn which.

namespace embsim::EMBSIM_GPU {
namespace {

EMBSIM_KERNEL select_lapsed(const EvictionChoice choice) {
  const std::int64_t slot = thread_in_grid();
  if (slot >= choice.tags.size()) return;
  choice.goes[slot] = choice.tags[slot].valid != 0 && choice.round.lapse(choice.usage[slot]);
}

/// A warp loads 32 columns of its 32 rows with coalesced reads, and passes them through shared
/// memory. Each lane then sums its own row's squares in the columns' order, as the host does.
EMBSIM_KERNEL select_small(const EvictionChoice choice, const void* weights, DType dtype) {
  __shared__ float tiles[kBlockWarps][kWarpLanes][kWarpLanes + 1];
  auto& tile = tiles[threadIdx.x / kWarpLanes];
  const int dim = choice.rows.dim;
  const int lane = lane_in_warp();
  const std::int64_t slot = thread_in_grid();
  const bool is_held = slot < choice.tags.size() && choice.tags[slot].valid != 0;
  const unsigned held = __ballot_sync(kWholeWarp, is_held);

  double squares = 0;
  for (int first = 0; held != 0 && first < dim; first += kWarpLanes) {
#pragma unroll 8
    for (int row = 0; row < kWarpLanes; ++row) {
      const bool exists = (held >> row & 1) != 0 && first + lane < dim;
      tile[row][lane] =
          exists ? load_element(weights, dtype, (slot - lane + row) * dim + first + lane) : 0;
    }
    __syncwarp();
    for (int c = 0; c < kWarpLanes; ++c) squares += double{tile[lane][c]} * tile[lane][c];
    __syncwarp();
  }
  if (slot < choice.tags.size())
    choice.goes[slot] = is_held && std::sqrt(squares) < choice.round.min_norm;
}

constexpr int kSeniorityWords = 5;
constexpr int kSeniorityBytes = 4 * kSeniorityWords;
constexpr int kByteValues = 256;
static_assert(kByteValues == kBlockThreads, "A thread keeps the count of one value.");

/// The slots of each thread in the radix select. They make a block's atomics few.
constexpr int kSlotsEach = 8;

/// A row's place in the order of eviction, as an unsigned number with its highest word first.
struct Seniority {
  /// Byte `place` of the number, counting from the highest.
  __device__ unsigned byte(int place) const {
    unsigned word = 0;
#pragma unroll
    for (int w = 0; w < kSeniorityWords; ++w) word = w == place / 4 ? words[w] : word;
    return word >> shift_of(place) & (kByteValues - 1);
  }
  __device__ static int shift_of(int place) { return 8 * (3 - place % 4); }

  unsigned words[kSeniorityWords];
};

__device__ Seniority seniority_of(const EvictionChoice& choice, std::int64_t slot) {
  constexpr std::uint64_t kSignBit = std::uint64_t{1} << 63;
  const TableKey tag = load_tag(&choice.tags[slot]);
  const std::uint64_t seen = choice.usage[slot].last_seen ^ kSignBit;
  const std::uint64_t key = tag.key ^ kSignBit;
  return {{static_cast<unsigned>(seen >> 32), static_cast<unsigned>(seen),
           static_cast<unsigned>(tag.table), static_cast<unsigned>(key >> 32),
           static_cast<unsigned>(key)}};
}

/// The bytes that the radix select has chosen so far.
struct Boundary {
  /// Below 0 if a row comes before the chosen bytes, 0 if it matches them, and else above 0.
  __device__ int compare(const Seniority& row) const {
#pragma unroll
    for (int w = 0; w < kSeniorityWords; ++w) {
      const unsigned word = row.words[w] & mask.words[w];
      if (word != value.words[w]) return word < value.words[w] ? -1 : 1;
    }
    return 0;
  }

  Seniority value;
  Seniority mask;
};

/// The state of a radix select, which starts as zeros.
struct Selection {
  Seniority ones, zeros;  ///< The bits that are set in some row, and those that are clear in some.
  Boundary boundary;
  unsigned rows_before;  ///< The rows that come before the boundary.
  unsigned is_done;      ///< Whether all the rows that match the boundary go too.
  unsigned finished_blocks[kSeniorityBytes];
  unsigned counts[kSeniorityBytes][kByteValues];
};

/// Calls `visit` with the seniority of each row among this thread's slots.
template <class Visit>
__device__ void visit_rows(const EvictionChoice& choice, const Visit& visit) {
  const std::int64_t first = std::int64_t{blockIdx.x} * kSlotsEach * kBlockThreads + threadIdx.x;
#pragma unroll
  for (int k = 0; k < kSlotsEach; ++k) {
    const std::int64_t slot = first + std::int64_t{k} * kBlockThreads;
    if (slot < choice.tags.size() && choice.tags[slot].valid != 0)
      visit(seniority_of(choice, slot));
  }
}

/// Sets in `*all` the bits that any lane has. The whole warp calls.
__device__ void merge_bits(unsigned* all, unsigned bits) {
  for (int distance = kWarpLanes / 2; distance > 0; distance /= 2)
    bits |= __shfl_xor_sync(kWholeWarp, bits, distance);
  if (lane_in_warp() == 0 && (bits & ~load_volatile(all)) != 0) atomicOr(all, bits);
}

EMBSIM_KERNEL find_varying_bits(const EvictionChoice choice, Selection* selection) {
  __shared__ unsigned of_block[2 * kSeniorityWords];
  if (threadIdx.x < 2 * kSeniorityWords) of_block[threadIdx.x] = 0;
  __syncthreads();
  Seniority ones{}, zeros{};
  visit_rows(choice, [&](const Seniority& row) {
#pragma unroll
    for (int w = 0; w < kSeniorityWords; ++w) {
      ones.words[w] |= row.words[w];
      zeros.words[w] |= ~row.words[w];
    }
  });
#pragma unroll
  for (int w = 0; w < kSeniorityWords; ++w) {
    merge_bits(&of_block[w], ones.words[w]);
    merge_bits(&of_block[kSeniorityWords + w], zeros.words[w]);
  }
  __syncthreads();
  if (threadIdx.x >= kSeniorityWords) return;
  atomicOr(&selection->ones.words[threadIdx.x], of_block[threadIdx.x]);
  atomicOr(&selection->zeros.words[threadIdx.x], of_block[kSeniorityWords + threadIdx.x]);
}

/// Extends the boundary by the value of byte `place` in which the last row to go lies. One whole
/// block calls, once all blocks have counted.
__device__ void choose_byte(Selection& selection, int place, unsigned excess) {
  __shared__ unsigned of_warp[kBlockWarps];
  const unsigned count = load_volatile(&selection.counts[place][threadIdx.x]);
  const unsigned in_warp = inclusive_sum_over_warp(count);
  unsigned through = selection.rows_before + in_warp;
  if (lane_in_warp() == kWarpLanes - 1) of_warp[threadIdx.x / kWarpLanes] = in_warp;
  __syncthreads();
  for (unsigned warp = 0; warp < threadIdx.x / kWarpLanes; ++warp) through += of_warp[warp];
  if (through < excess || through - count >= excess) return;
  selection.boundary.value.words[place / 4] |= threadIdx.x << Seniority::shift_of(place);
  selection.boundary.mask.words[place / 4] |= (kByteValues - 1U) << Seniority::shift_of(place);
  selection.rows_before = through - count;
  selection.is_done = through == excess;
}

EMBSIM_KERNEL select_by_byte(const EvictionChoice choice, Selection* selection, int place) {
  __shared__ unsigned counts[kByteValues];
  const unsigned varying = selection->ones.words[place / 4] & selection->zeros.words[place / 4];
  if (selection->is_done != 0 || (varying >> Seniority::shift_of(place)) % kByteValues == 0) return;
  const Boundary boundary = selection->boundary;
  counts[threadIdx.x] = 0;
  __syncthreads();
  visit_rows(choice, [&](const Seniority& row) {
    if (boundary.compare(row) == 0) atomicAdd(&counts[row.byte(place)], 1U);
  });
  __syncthreads();
  if (counts[threadIdx.x] != 0)
    atomicAdd(&selection->counts[place][threadIdx.x], counts[threadIdx.x]);

  __threadfence();
  __syncthreads();
  bool is_last = false;
  if (threadIdx.x == 0) {
    __threadfence();
    is_last = atomicAdd(&selection->finished_blocks[place], 1U) + 1 == gridDim.x;
    __threadfence();
  }
  if (__syncthreads_count(is_last) != 0)
    choose_byte(*selection, place, static_cast<unsigned>(choice.round.excess));
}

EMBSIM_KERNEL select_up_to_boundary(const EvictionChoice choice, const Selection* selection) {
  const std::int64_t slot = thread_in_grid();
  if (slot >= choice.tags.size()) return;
  const Boundary boundary = selection->boundary;
  choice.goes[slot] =
      choice.tags[slot].valid != 0 && boundary.compare(seniority_of(choice, slot)) <= 0;
}

struct SelectionWorkspace {
  const Backend& backend;
  Buffer<Selection> selection{backend, 1};
};

void select_oldest(GpuStream& gpu, const EvictionChoice& choice) {
  const View<Selection> selection = gpu.workspace<SelectionWorkspace>().selection.view();
  const auto threads = ceil_div<std::int64_t>(choice.tags.size(), kSlotsEach);
  gpu.fill(selection, 0);
  gpu.launch_threads("find_varying_bits", find_varying_bits, threads, choice, selection.data());
  for (int place = 0; place < kSeniorityBytes; ++place)
    gpu.launch_threads("select_by_byte", select_by_byte, threads, choice, selection.data(), place);
  gpu.launch_threads("select_up_to_boundary", select_up_to_boundary, choice.tags.size(), choice,
                     selection.data());
}

}  // namespace

void select_evicted(Stream& stream, const EvictionChoice& choice) {
  auto& gpu = static_cast<GpuStream&>(stream);
  const std::int64_t slots = choice.tags.size();
  if (choice.round.kind == EvictionRound::lapsed) {
    gpu.launch_threads("select_lapsed", select_lapsed, slots, choice);
  } else if (choice.round.kind == EvictionRound::small) {
    gpu.launch_threads("select_small", select_small, slots, choice, choice.rows.weights.data(),
                       choice.rows.weights.dtype());
  } else {
    select_oldest(gpu, choice);
  }
}

}  // namespace embsim::EMBSIM_GPU
