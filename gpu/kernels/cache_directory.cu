#include "gpu/kernels/cache_directory.h"

#include "gpu/kernels/cache_sets.h"

// The kernels that give each lookup its line, for all three directories. A thread takes one lookup.
// With 32 ways, a warp reads its lanes' sets together.

namespace embsim::EMBSIM_GPU {
namespace {

/// The line of this lane's id, if it is a real one and is cached. The whole warp calls.
template <int kWays>
__device__ CacheLine line_of(const Lines& lines, LinearId id) {
  if constexpr (kWays == kCacheWays) {
    return find_line(lines, id);
  } else {
    const CacheLine line = lines.set_of(id);
    return in_range(id, lines.sentinel) && lines.tags[line] == id ? line : kNotCached;
  }
}

template <int kWays>
EMBSIM_KERNEL find_lines(const Lines lines, const ConstLinearIdView ids, CacheLine* locations,
                         const FaultLog faults) {
  const std::int64_t i = thread_in_grid();
  const LinearId id = i < ids.size() ? ids[i] : lines.sentinel;
  if (!in_range(id, lines.sentinel + 1)) faults.note(Fault::id_outside_space, i);
  const CacheLine line = line_of<kWays>(lines, id);
  if (i < ids.size()) locations[i] = line;
}

/// Ends a pass: writes `locations` unless that is null, counts, and advances the clock. A lookup
/// that hit takes the line that its id's probe found, so only the misses read their sets again.
template <int kWays>
EMBSIM_KERNEL finish_pass(const Lines lines, const Lookups lookups, const PassTime time,
                          bool may_evict_hits, CacheLine* locations) {
  const std::int64_t i = thread_in_grid();
  LinearId id = lines.sentinel;
  CacheLine line = kNotCached;
  if (i < lookups.count) {
    id = lookups.ids[i];
    line = lookups.line_before[lookups.slot_of[i]];
  }
  const bool real = in_range(id, lines.sentinel);
  const bool missed = real && line == kNotCached;
  if (may_evict_hits && line != kNotCached && lines.tags[line] != id) line = kNotCached;
  const CacheLine taken = line_of<kWays>(lines, missed ? id : lines.sentinel);
  if (missed) line = taken;
  if (i < lookups.count && locations != nullptr) locations[i] = line;

  count_over_block(&lines.totals->lookups, real);
  count_over_block(&lines.totals->absent_before, missed);
  count_over_block(&lines.totals->absent_after, real && line == kNotCached);
  if (i != 0) return;
  *time.clock = time.now();
  atomicAdd(&lines.totals->passes, 1);
  atomicAdd(&lines.totals->requested, static_cast<unsigned long long>(lookups.count));
}

EMBSIM_KERNEL advance_clock(std::int64_t* clock) {
  if (thread_in_grid() == 0) ++*clock;
}

struct LookupsWorkspace {
  const Backend& backend;
  LinearIdBuffer slots{backend};
  Buffer<CacheLine> line_before{backend};
  Buffer<std::uint32_t> slot_of{backend};
};

Lookups begin_lookups(GpuStream& stream, ConstLinearIdView ids) {
  auto& scratch = stream.workspace<LookupsWorkspace>();
  const std::int64_t n = ids.size();
  stream.fill(scratch.slots.resize(2 * n), 0xff);
  return {ids.data(),
          n,
          scratch.slots.data(),
          scratch.line_before.resize(2 * n).data(),
          scratch.slot_of.resize(n).data(),
          stream.faults()};
}

}  // namespace

GpuDirectory::GpuDirectory(Stream& stream, const CacheConfig& config)
    : CacheDirectory(stream.backend(), config),
      tags_(stream.backend(), config.sets * config.ways()),
      totals_(stream.backend(), 1),
      device_clock_(stream.backend(), 1) {
  stream.fill(tags_.view(), 0xff);
  stream.fill(totals_.view(), 0);
  stream.fill(device_clock_.view(), 0);
}

Lines GpuDirectory::lines() const {
  return {tags_.data(), totals_.data(), SetHash(config().sets), config().sentinel};
}

void GpuDirectory::do_prefetch(Stream& stream, const Pass& pass) {
  auto& gpu = static_cast<GpuStream&>(stream);
  const Step step{lines(),
                  begin_lookups(gpu, pass.ids),
                  {device_clock_.data(), pass.now - latest_batch_, pass.now - pass.released},
                  pass.insertions.empty() ? nullptr : pass.insertions.data()};
  populate(gpu, step);
  gpu.launch_threads("finish_pass",
                     config().ways() == 1 ? &finish_pass<1> : &finish_pass<kCacheWays>,
                     pass.ids.size(), step.lines, step.lookups, step.time,
                     config().algorithm == CacheAlgorithm::lfu,
                     pass.locations.empty() ? nullptr : pass.locations.data());
  latest_batch_ = pass.now;
}

void GpuDirectory::do_skip_batch(Stream& stream) {
  static_cast<GpuStream&>(stream).launch("advance_clock", advance_clock, 1, device_clock_.data());
  ++latest_batch_;
}

void GpuDirectory::do_locate(Stream& stream, ConstLinearIdView ids, View<CacheLine> locations) {
  auto& gpu = static_cast<GpuStream&>(stream);
  gpu.launch_threads("find_lines", config().ways() == 1 ? &find_lines<1> : &find_lines<kCacheWays>,
                     ids.size(), lines(), ids, locations.data(), gpu.faults());
}

CacheCounters GpuDirectory::do_counters(Stream& stream) const {
  const Totals totals = totals_.to_host(stream).front();
  const auto count = [](unsigned long long value) { return static_cast<std::int64_t>(value); };
  return {.uvm = {.num_calls = count(totals.passes),
                  .num_requested_indices = count(totals.requested),
                  .num_unique_indices = count(totals.distinct),
                  .num_unique_misses = count(totals.distinct_misses),
                  .num_conflict_unique_misses = count(totals.distinct_misses - totals.inserted),
                  .num_conflict_misses = count(totals.absent_after)},
          .lookups = count(totals.lookups),
          .misses = count(totals.absent_before),
          .distinct_lookups = count(totals.distinct_lookups)};
}

}  // namespace embsim::EMBSIM_GPU
