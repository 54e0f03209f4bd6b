#include "gpu/kernels/cache_misses.h"

#include <algorithm>

// The two kernels that group misses by set. A thread takes one miss. Only the device knows their
// number, so the launches cover all lookups, and the blocks past the last miss leave at once.

namespace embsim::EMBSIM_GPU {
namespace {

/// The first miss of each set reserves room for all of them, and clears the set's counter.
EMBSIM_KERNEL reserve_ranges(const Misses misses) {
  const std::int64_t i = thread_in_grid();
  const std::int32_t length = misses.lengths->found;
  if (i - threadIdx.x >= length) return;
  const Miss miss = i < length ? misses.found[i] : Miss{0, 0, -1};
  const std::int32_t count = miss.turn == 0 ? misses.turns[miss.set] : 0;
  const std::int32_t start = reserve_over_block(&misses.lengths->grouped, count);
  if (miss.turn != 0) return;
  misses.ranges[miss.set] = {start, count};
  misses.turns[miss.set] = 0;
}

/// Puts each miss in its set's range. Every 32nd miss of a set also lists a chunk.
EMBSIM_KERNEL group_misses(const Misses misses) {
  const std::int64_t i = thread_in_grid();
  const std::int32_t length = misses.lengths->found;
  if (i - threadIdx.x >= length) return;
  const Miss miss = i < length ? misses.found[i] : Miss{0, 0, -1};
  const MissRange range = i < length ? misses.ranges[miss.set] : MissRange{};
  const bool starts_chunk = miss.turn % kWarpLanes == 0;
  const std::int32_t chunk = reserve_over_block(&misses.lengths->chunks, starts_chunk ? 1 : 0);
  if (i < length) misses.grouped[range.start + miss.turn] = miss.id;
  if (!starts_chunk) return;
  misses.chunks[chunk] = {range, miss.set, miss.turn};
  if (miss.turn > 0) *misses.arrivals_at(range, miss.turn) = 0;
}

struct MissWorkspace {
  const Backend& backend;
  Buffer<Misses::Lengths> lengths{backend, 1};
  Buffer<Miss> found{backend};
  LinearIdBuffer grouped{backend};
  Buffer<MissChunk> chunks{backend};
  Buffer<std::int32_t> arrivals{backend};
};

}  // namespace

MissGrouper::MissGrouper(Stream& stream, std::int64_t sets)
    : turns_(stream.backend(), sets), ranges_(stream.backend(), sets) {
  stream.fill(turns_.view(), 0);
}

Misses MissGrouper::begin(GpuStream& stream, std::int64_t lookups) {
  auto& scratch = stream.workspace<MissWorkspace>();
  const std::int64_t most_chunks = std::min(lookups, turns_.size() + lookups / kWarpLanes);
  stream.fill(scratch.lengths.view(), 0);
  return {scratch.lengths.data(),
          turns_.data(),
          ranges_.data(),
          scratch.found.resize(lookups).data(),
          scratch.grouped.resize(lookups).data(),
          scratch.chunks.resize(most_chunks).data(),
          scratch.arrivals.resize(ceil_div<std::int64_t>(lookups, kWarpLanes)).data(),
          lookups,
          most_chunks};
}

void MissGrouper::group(GpuStream& stream, const Misses& misses) {
  stream.launch_threads("reserve_ranges", reserve_ranges, misses.most_found, misses);
  stream.launch_threads("group_misses", group_misses, misses.most_found, misses);
}

}  // namespace embsim::EMBSIM_GPU
