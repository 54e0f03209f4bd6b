#include <algorithm>
#include <bit>
#include <utility>

#include "core/ops/forward_segments.h"
#include "gpu/kernels/jagged.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/packs.h"
#include "gpu/kernels/stream.h"

namespace embsim::EMBSIM_GPU {
namespace {

/// Row loads that each lane issues before it uses any of them.
constexpr int kRowsInFlight = 4;

/// A segment, and how a launch spreads it over threads.
struct Task {
  ForwardSegment segment;
  PackKind pack;
  int lanes_log2;  ///< Lanes that share a bag.
  int tiles;       ///< Blocks side by side, if a row is wider than a warp's packs.
  unsigned first_block;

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

/// The last task that starts at or before this block. Each lane tests one, 32 ways at a step.
__device__ const Task& task_of_block(const Task* tasks, int count) {
  while (count > 1) {
    const int step = ceil_div(count, kWarpLanes);
    const int mine = lane_in_warp() * step;
    const bool started = mine < count && tasks[mine].first_block <= blockIdx.x;
    const int skipped = (__popc(__ballot_sync(kWholeWarp, started)) - 1) * step;
    tasks += skipped;
    count = std::min(step, count - skipped);
  }
  return *tasks;
}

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

/// Pools bags. A block serves one task, and within it a group of 4 to 32 lanes pools one bag, each
/// lane keeping one pack of columns in registers. The lanes load one index each, and take turns to
/// broadcast them. Groups run in step with their warp, so that every shuffle is warp-wide.
template <class RowPack>
EMBSIM_KERNEL pool_bags(const PoolParams params) {
  constexpr int kCount = RowPack::kCount;
  const Jagged& batch = params.batch;
  const Task& task = task_of_block(params.tasks, params.task_count);
  const ForwardSegment& segment = task.segment;
  const unsigned block = blockIdx.x - task.first_block;
  const int lanes = 1 << task.lanes_log2;
  const int lane = lane_in_warp() & (lanes - 1);
  const int dim = segment.dim;
  const int column = (static_cast<int>(block % task.tiles) * lanes + lane) * kCount;
  const std::int64_t bag =
      (std::int64_t{block / task.tiles} * kBlockThreads + threadIdx.x) >> task.lanes_log2;

  // Bad offsets are reported below. Here they must only not lead outside `indices`.
  std::int64_t begin = 0;
  std::int64_t end = 0;
  if (bag < segment.bags) {
    begin =
        std::clamp<std::int64_t>(batch.offsets[segment.first_bag + bag], 0, batch.indices.size());
    end = std::clamp(batch.offsets[segment.first_bag + bag + 1], begin, batch.indices.size());
  }

  Floats<kCount> sum{};
  Lookup next = load_lookup(params, begin + lane, end);
  for (std::int64_t at = begin; __any_sync(kWholeWarp, at < end); at += lanes) {
    const Lookup mine = next;
    next = load_lookup(params, at + lanes + lane, end);
    const bool present = in_range(mine.index, segment.rows);
    if (!present && mine.index != kPruned)
      params.faults.note(Fault::index_outside_table, at + lane);
    const RowHandle my_row =
        present ? handle_of(segment.find(params.cache, mine.line, mine.index)) : 0;
    const float my_weight = present ? mine.weight : 0;

    for (int turn = 0; turn < lanes && __any_sync(kWholeWarp, at + turn < end);
         turn += kRowsInFlight) {
      RowPack rows[kRowsInFlight] = {};
#pragma unroll
      for (int r = 0; r < kRowsInFlight; ++r) {
        const RowHandle row = __shfl_sync(kWholeWarp, my_row, turn + r, lanes);
        if (row != 0 && column < dim) rows[r] = RowPack::load(row, column, segment.coding);
      }
#pragma unroll
      for (int r = 0; r < kRowsInFlight; ++r) {
        const float weight = __shfl_sync(kWholeWarp, my_weight, turn + r, lanes);
        const Floats<kCount> row = rows[r].unpack();
#pragma unroll
        for (int c = 0; c < kCount; ++c) sum.values[c] += weight * row.values[c];
      }
    }
  }

  if (bag < segment.bags && column < dim) {
    const float scale = params.mean && end > begin ? 1 / static_cast<float>(end - begin) : 1;
#pragma unroll
    for (int c = 0; c < kCount; ++c) sum.values[c] *= scale;
    params.output.store(segment.output_start + bag * segment.output_stride + column, sum);
  }
  batch.check_offsets(batch.indices.size(), false, params.faults);
}

Task task_for(const ForwardSegment& segment, PackKind pack) {
  const int packs = segment.dim / pack.count;
  const unsigned lanes = std::bit_ceil<unsigned>(std::clamp(packs, kRowsInFlight, kWarpLanes));
  return {segment, pack, std::countr_zero(lanes), ceil_div(packs, kWarpLanes), 0};
}

/// Groups the tasks by kernel, and numbers the blocks of each group from 0.
void plan_launches(const std::vector<ForwardSegment>& segments, const CachedRows& cache,
                   std::vector<Task>& tasks) {
  tasks.clear();
  for (const ForwardSegment& segment : segments)
    tasks.push_back(task_for(segment, pack_for(segment, cache)));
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

// One launch serves all tables of one stored type and pack size, whatever their widths.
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
    gpu.launch("pool_bags", with_pack(kind, ChoosePoolKernel()), blocks,
               PoolParams{uploaded + first, static_cast<int>(last - first), Jagged(args.batch),
                          cache, args.pooling == Pooling::mean, Output(output), gpu.faults()});
  }
}

}  // namespace embsim::EMBSIM_GPU
