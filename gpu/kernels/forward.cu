#include <algorithm>
#include <bit>
#include <utility>

#include "core/ops/forward_segments.h"
#include "gpu/kernels/coded_rows.h"
#include "gpu/kernels/jagged.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/packs.h"
#include "gpu/kernels/stream.h"

// Pooled lookups. A block serves one run of bags of one table, and within it a team of 4 to 32
// lanes pools one bag in registers, in the bag's order. A row that is wider than a warp's registers
// is cut into tiles, with a block for each. Teams run in step with their warp.

namespace embsim::EMBSIM_GPU {
namespace {

/// Row loads that each lane issues before it uses any of them.
constexpr int kRowsInFlight = 4;

/// The kind that stands for all quantised tables, which one kernel serves.
constexpr PackKind kCoded{DType::uint8, 0};

/// A segment, and how a launch spreads it over threads.
struct Task {
  ForwardSegment segment;
  PackKind pack;
  int lanes_log2;  ///< Lanes that share a bag.
  int tiles;       ///< Blocks side by side.
  CodedLayout coded{};
  unsigned first_block = 0;

  std::int64_t blocks() const {
    return ceil_div<std::int64_t>(segment.bags, kBlockThreads >> lanes_log2) * tiles;
  }
  bool operator==(const Task&) const = default;
};

struct PoolParams {
  const Task* tasks;
  int task_count;
  Jagged batch;
  CachedRows cache;
  bool mean;
  Output output;
  FaultLog faults;
};

/// Copies this block's task to shared memory, so that reading its fields costs no trip to global
/// memory. The first warp searches, 32 ways at a step. The whole block calls.
__device__ const Task& task_of_block(const Task* tasks, int count) {
  constexpr int kWords = sizeof(Task) / sizeof(uint2);
  static_assert(kWords <= kWarpLanes);
  __shared__ uint2 words[kWords];
  if (threadIdx.x < kWarpLanes) {
    while (count > 1) {
      const int step = ceil_div(count, kWarpLanes);
      const int mine = lane_in_warp() * step;
      const bool started = mine < count && tasks[mine].first_block <= blockIdx.x;
      const int skipped = (__popc(__ballot_sync(kWholeWarp, started)) - 1) * step;
      tasks += skipped;
      count = std::min(step, count - skipped);
    }
    if (threadIdx.x < kWords)
      words[threadIdx.x] = reinterpret_cast<const uint2*>(tasks)[threadIdx.x];
  }
  __syncthreads();
  return *reinterpret_cast<const Task*>(words);
}

/// The tile of a bag that a thread's team pools. A team past the segment's last bag has no lookups.
struct TeamBag {
  /// Reports bad offsets, and never lets them lead outside the indices.
  __device__ TeamBag(const Task& task, const PoolParams& params) {
    const unsigned block = blockIdx.x - task.first_block;
    tile = static_cast<int>(block % task.tiles);
    number = (std::int64_t{block / task.tiles} * kBlockThreads + threadIdx.x) >> task.lanes_log2;
    if (number >= task.segment.bags) return;

    const IntArray& offsets = params.batch.offsets;
    const std::int64_t size = params.batch.indices.size();
    const std::int64_t bag = task.segment.first_bag + number;
    const std::int64_t first = offsets[bag];
    const std::int64_t next = offsets[bag + 1];
    if (bag == 0 && first != 0) params.faults.note(Fault::bad_offset, 0);
    const bool misses_end = bag + 2 == offsets.size() && next != size;
    if (next < first || (misses_end && !params.batch.starts_padding(next))) {
      params.faults.note(Fault::bad_offset, bag + 1);
    }
    begin = std::clamp<std::int64_t>(first, 0, size);
    end = std::clamp(next, begin, size);
  }

  /// Turns the sums of this bag's rows into their pooled values.
  template <int kCount>
  __device__ Floats<kCount> pooled(Floats<kCount> sum, bool mean) const {
    const float scale = mean && end > begin ? 1 / static_cast<float>(end - begin) : 1;
#pragma unroll
    for (float& value : sum.values) value *= scale;
    return sum;
  }

  __device__ std::int64_t output_start(const ForwardSegment& segment) const {
    return segment.output_start + number * segment.output_stride;
  }

  std::int64_t number;  ///< Within the segment.
  std::int64_t begin = 0;
  std::int64_t end = 0;
  int tile;
};

/// One lookup as loaded. Past the end of its bag, it is a pruned one.
struct Lookup {
  Row index = kPruned;
  float weight = 1;
  CacheLine line = kNotCached;
};

__device__ Lookup load_lookup(const PoolParams& params, std::int64_t i, std::int64_t end) {
  if (i >= end) return {};
  const Jagged& batch = params.batch;
  return {batch.indices[i], batch.weights == nullptr ? 1 : batch.weights[i],
          params.cache.line_of(i)};
}

/// Whether the lookup at position `i` has a row. An index outside the table is reported.
__device__ bool has_row(const PoolParams& params, const ForwardSegment& segment, Row index,
                        std::int64_t i) {
  const bool present = in_range(index, segment.rows);
  if (!present && index != kPruned) params.faults.note(Fault::index_outside_table, i);
  return present;
}

/// Pools rows of floats, with one pack of columns for each lane. The lanes load one index each, and
/// take turns to broadcast them.
template <class RowPack>
EMBSIM_KERNEL pool_bags(const PoolParams params) {
  constexpr int kCount = RowPack::kCount;
  const Task& task = task_of_block(params.tasks, params.task_count);
  const ForwardSegment& segment = task.segment;
  const TeamBag bag(task, params);
  const int lanes = 1 << task.lanes_log2;
  const int lane = lane_in_warp() & (lanes - 1);
  const int column = (bag.tile * lanes + lane) * kCount;
  const bool in_row = column < segment.dim;

  Floats<kCount> sum{};
  Lookup next = load_lookup(params, bag.begin + lane, bag.end);
  for (std::int64_t at = bag.begin; __any_sync(kWholeWarp, at < bag.end); at += lanes) {
    const Lookup mine = next;
    next = load_lookup(params, at + lanes + lane, bag.end);
    const bool present = has_row(params, segment, mine.index, at + lane);
    const RowHandle my_row =
        present ? handle_of(segment.find(params.cache, mine.line, mine.index)) : 0;
    const float my_weight = present ? mine.weight : 0;

    for (int turn = 0; turn < lanes && __any_sync(kWholeWarp, at + turn < bag.end);
         turn += kRowsInFlight) {
      RowPack rows[kRowsInFlight] = {};
#pragma unroll
      for (int r = 0; r < kRowsInFlight; ++r) {
        const RowHandle row = __shfl_sync(kWholeWarp, my_row, turn + r, lanes);
        if (row != 0 && in_row) rows[r] = RowPack::load(row, column);
      }
#pragma unroll
      for (int r = 0; r < kRowsInFlight; ++r) {
        const float weight = __shfl_sync(kWholeWarp, my_weight, turn + r, lanes);
        add_scaled(sum, weight, rows[r].unpack());
      }
    }
  }

  if (bag.number < segment.bags && in_row) {
    params.output.store(bag.output_start(segment) + column, bag.pooled(sum, params.mean));
  }
}

/// Pools quantised rows of any format. A team takes as many lookups at a time as its share of the
/// warp's shared memory holds. A lane's sums and loads in flight need more than 64 registers.
__global__ void __launch_bounds__(kBlockThreads, 3) pool_coded_bags(const PoolParams params) {
  const Task& task = task_of_block(params.tasks, params.task_count);
  const ForwardSegment& segment = task.segment;
  const CodedLayout& layout = task.coded;
  const TeamBag bag(task, params);
  StagedRows& staged = StagedRows::of_warp();
  const auto lookup_from = [&](std::int64_t at) {
    return load_lookup(params, at + layout.member(), std::min(at + layout.turns, bag.end));
  };

  QuadValues sums[kLaneQuads] = {};
  Lookup next = lookup_from(bag.begin);
  for (std::int64_t at = bag.begin; __any_sync(kWholeWarp, at < bag.end); at += layout.turns) {
    const Lookup mine = next;
    const bool present = has_row(params, segment, mine.index, at + layout.member());
    const CodedRow row = present ? CodedRow::of(segment, mine.index) : CodedRow{};
    next = lookup_from(at + layout.turns);
    staged.load(layout, bag.tile, row, mine.weight);
    for (int turn = 0; turn < layout.turns && at + turn < bag.end; ++turn) {
      staged.decode(layout, bag.tile, turn, [&](int q, const QuadValues& quad, float weight) {
        add_scaled(sums[q], weight, quad);
      });
    }
  }

  if (bag.number >= segment.bags) return;
#pragma unroll
  for (int q = 0; q < kLaneQuads; ++q) {
    store_quad(params.output.row(bag.output_start(segment)), layout.columns(bag.tile, q),
               bag.pooled(sums[q], params.mean));
  }
}

Task task_for(const ForwardSegment& segment, const CachedRows& cache) {
  if (segment.dtype == DType::uint8) {
    const CodedLayout layout(segment, CodedLayout::alignment_of(segment));
    return {segment, kCoded, std::countr_zero<unsigned>(layout.lanes), layout.tiles, layout};
  }
  const PackKind pack = pack_for(segment, cache);
  const int packs = segment.dim / pack.count;
  const unsigned lanes = std::bit_ceil<unsigned>(std::clamp(packs, kRowsInFlight, kWarpLanes));
  return {segment, pack, std::countr_zero(lanes), ceil_div(packs, kWarpLanes)};
}

/// Groups the tasks by kernel, and numbers the blocks of each group from 0.
void plan_launches(const std::vector<ForwardSegment>& segments, const CachedRows& cache,
                   std::vector<Task>& tasks) {
  tasks.clear();
  for (const ForwardSegment& segment : segments) tasks.push_back(task_for(segment, cache));
  std::sort(tasks.begin(), tasks.end(), [](const Task& a, const Task& b) {
    return std::pair(a.pack, a.segment.first_bag) < std::pair(b.pack, b.segment.first_bag);
  });
  for (std::size_t t = 1; t < tasks.size(); ++t) {
    const Task& before = tasks[t - 1];
    if (before.pack != tasks[t].pack) continue;
    tasks[t].first_block = before.first_block + static_cast<unsigned>(before.blocks());
  }
}

struct ChoosePoolKernel {
  template <class RowPack>
  auto operator()(RowPack /*pack*/) const {
    return &pool_bags<RowPack>;
  }
};

}  // namespace

// One launch serves all tables of one stored type and pack size, whatever their widths, and one
// serves all quantised tables.
void tbe_forward(Stream& stream, const ForwardArgs& args, const CachedRows& cache, AnyView output) {
  if (args.pooling == Pooling::none) return tbe_forward_unpooled(stream, args, cache, output);
  auto& gpu = static_cast<GpuStream&>(stream);
  thread_local std::vector<ForwardSegment> segments;  // Kept, so that a call does not allocate.
  thread_local std::vector<Task> tasks;
  list_segments(args, segments);
  plan_launches(segments, cache, tasks);
  const Task* uploaded = upload_table(gpu, tasks);

  for (std::size_t first = 0, last = 0; first < tasks.size(); first = last) {
    const PackKind kind = tasks[first].pack;
    std::int64_t blocks = 0;
    while (last < tasks.size() && tasks[last].pack == kind) blocks += tasks[last++].blocks();
    const auto kernel = kind == kCoded ? pool_coded_bags : with_pack(kind, ChoosePoolKernel());
    gpu.launch("pool_bags", kernel, blocks,
               PoolParams{uploaded + first, static_cast<int>(last - first), Jagged(args.batch),
                          cache, args.pooling == Pooling::mean, Output(output), gpu.faults()});
  }
}

}  // namespace embsim::EMBSIM_GPU
