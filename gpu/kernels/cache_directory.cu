#include "gpu/kernels/cache_directory.h"

#include "core/portable/unique.h"
#include "gpu/kernels/cache_sets.h"

namespace embsim::EMBSIM_GPU {
namespace {

/// Finds each lookup's line, and counts the lookups that have none. One thread takes one lookup;
/// with 32 ways, a warp reads its lanes' sets together. `totals` and `locations` may be null.
template <int kWays>
EMBSIM_KERNEL find_lines(const Lines lines, Totals* totals, const LinearId* ids, std::int64_t count,
                         CacheLine* locations) {
  const std::int64_t i = thread_in_grid();
  const LinearId id = i < count ? ids[i] : lines.sentinel;
  CacheLine line = kNotCached;
  if constexpr (kWays == kCacheWays) {
    line = find_line(lines, id);
  } else if (in_range(id, lines.sentinel) && lines.tags[lines.set_of(id)] == id) {
    line = lines.set_of(id);
  }
  if (i < count && locations != nullptr) locations[i] = line;
  if (totals == nullptr) return;
  count_over_block(&totals->lookups, id != lines.sentinel);
  count_over_block(&totals->absent_after, id != lines.sentinel && line == kNotCached);
}

struct StepWorkspace {
  const Backend& backend;
  LinearIdBuffer ids{backend};
  Buffer<std::int32_t> length{backend, 1}, counts{backend};
};

}  // namespace

GpuDirectory::GpuDirectory(Stream& stream, const CacheConfig& config)
    : CacheDirectory(stream.backend(), config),
      tags_(stream.backend(), config.sets * config.ways()),
      totals_(stream.backend(), 1) {
  stream.fill(tags_.view(), 0xff);
  stream.fill(totals_.view(), 0);
}

Lines GpuDirectory::lines() const {
  const auto sets = static_cast<std::int32_t>(config().sets);
  return {tags_.data(), totals_.data(), SetHash(sets), sets, config().sentinel};
}

void GpuDirectory::locate_and_count(GpuStream& stream, Totals* totals, ConstLinearIdView ids,
                                    View<CacheLine> locations) const {
  stream.launch_threads(
      "find_lines", config().ways() == 1 ? &find_lines<1> : &find_lines<kCacheWays>, ids.size(),
      lines(), totals, ids.data(), ids.size(), locations.empty() ? nullptr : locations.data());
}

void GpuDirectory::do_prefetch(Stream& stream, const Pass& pass) {
  auto& gpu = static_cast<GpuStream&>(stream);
  auto& scratch = gpu.workspace<StepWorkspace>();
  const std::int64_t n = pass.ids.size();
  calls_ += 1;
  requested_ += n;
  Lines step = lines();
  step.now = pass.now;
  step.released = pass.released;
  if (!pass.insertions.empty()) step.insertions = pass.insertions.data();

  embsim::get_unique_indices(
      stream, pass.ids, step.sentinel,
      {scratch.ids.resize(n), scratch.length.view(), scratch.counts.resize(n)});
  populate(gpu, step,
           {scratch.ids.data(), scratch.counts.data(), scratch.length.data(), n, pass.ids.data()});
  locate_and_count(gpu, totals_.data(), pass.ids, pass.locations);
}

void GpuDirectory::do_locate(Stream& stream, ConstLinearIdView ids, View<CacheLine> locations) {
  auto& gpu = static_cast<GpuStream&>(stream);
  gpu.require(ids.size(), portable::IdInSpace{ids.data(), config().sentinel});
  locate_and_count(gpu, nullptr, ids, locations);
}

CacheCounters GpuDirectory::do_counters(Stream& stream) const {
  const Totals totals = totals_.to_host(stream).front();
  const auto count = [](unsigned long long value) { return static_cast<std::int64_t>(value); };
  return {.uvm = {.num_calls = calls_,
                  .num_requested_indices = requested_,
                  .num_unique_indices = count(totals.distinct),
                  .num_unique_misses = count(totals.distinct_misses),
                  .num_conflict_unique_misses = count(totals.distinct_misses - totals.inserted),
                  .num_conflict_misses = count(totals.absent_after)},
          .lookups = count(totals.lookups),
          .misses = count(totals.absent_before),
          .distinct_lookups = count(totals.distinct_lookups)};
}

}  // namespace embsim::EMBSIM_GPU
