#include "gpu/kernels/cache_directory.h"

#include "embsim/unique.h"
#include "gpu/kernels/cache_sets.h"

namespace embsim::EMBSIM_GPU {
namespace {

/// A thread a lookup.
template <int kWays>
EMBSIM_KERNEL locate(const Lines lines, const LinearId* ids, std::int64_t count,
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
  count_over_block(&lines.totals->lookups, id != lines.sentinel);
  count_over_block(&lines.totals->absent_after, id != lines.sentinel && line == kNotCached);
}

struct StepWorkspace {
  explicit StepWorkspace(const Backend& backend)
      : ids(backend), length(backend, 1), counts(backend) {}

  Buffer<LinearId> ids;
  Buffer<std::int32_t> length, counts;
};

}  // namespace

GpuDirectory::GpuDirectory(Stream& stream, const CacheGeometry& geometry)
    : CacheDirectory(stream.backend(), geometry),
      tags_(stream.backend(), geometry.sets * geometry.ways()),
      totals_(stream.backend(), 1) {
  stream.fill(tags_.view(), 0xff);
  stream.fill(totals_.view(), 0);
}

void GpuDirectory::do_prefetch(Stream& stream, View<const LinearId> ids,
                               View<CacheLine> locations) {
  auto& gpu = static_cast<GpuStream&>(stream);
  auto& scratch = gpu.workspace<StepWorkspace>();
  const std::int64_t n = ids.size();
  const auto sets = static_cast<std::int32_t>(geometry().sets);
  calls_ += 1;
  requested_ += n;
  const Lines lines{tags_.data(), totals_.data(), SetHash(sets), sets, geometry().sentinel, calls_};

  embsim::get_unique_indices(
      stream, ids, lines.sentinel,
      {scratch.ids.resize(n), scratch.length.view(), scratch.counts.resize(n)});
  populate(gpu, lines, {scratch.ids.data(), scratch.counts.data(), scratch.length.data(), n});
  gpu.launch_threads("locate", geometry().ways() == 1 ? &locate<1> : &locate<kCacheWays>, n, lines,
                     ids.data(), n, locations.empty() ? nullptr : locations.data());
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
