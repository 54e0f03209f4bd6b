#include "core/portable/lfu_key.h"
#include "gpu/kernels/cache_sets.h"
#include "gpu/kernels/operators.h"

namespace embsim::EMBSIM_GPU {
namespace {

/// Counts each id's uses, and keys the misses by set and falling count; other ids sort behind all
/// sets. One thread takes one distinct id, and a warp reads its lanes' sets together.
EMBSIM_KERNEL
count_uses(const Lines lines, std::int64_t* counts, const Distinct distinct, const LfuKey key,
           const Keyed<std::int64_t> out) {
  const std::int64_t i = thread_in_grid();
  if (i < distinct.capacity) out.set(i, key(lines.sets, 0));
  if (!distinct.block_has_any()) return;

  const LinearId id = distinct.mine(lines);
  const bool real = in_range(id, lines.sentinel);
  const bool missed = find_line(lines, id) == kNotCached && real;
  if (real) counts[id] += distinct.counts[i];
  if (missed) out.keys[i] = key(lines.set_of(id), counts[id]);
  count_probe(lines, distinct, real, missed);
}

/// Inserts the misses. A warp serves one set at a time, with a lane for each way. The set's k-th
/// most frequent miss takes its k-th rarest line, unless that one is more frequent. An empty line
/// counts 0, below any id.
EMBSIM_KERNEL
replace_rarest(const Lines lines, const std::int64_t* counts, const Distinct distinct,
               const LfuKey key, const Keyed<std::int64_t> misses) {
  const auto set_at = [&](std::int64_t i) { return key.set(misses.keys[i]); };
  serve_sets(lines, distinct, misses.positions, set_at, [&](CacheLine first_line, LinearId id) {
    const LinearId occupant = lines.tags[first_line + lane_in_warp()];
    const std::int64_t victim = sort_ways(occupant < 0 ? 0 : counts[occupant]);
    __syncwarp();  // Each tag is read by one lane and written by another.
    if (id < 0 || victim / kCacheWays > counts[id]) return kNotCached;
    return first_line + static_cast<int>(victim % kCacheWays);
  });
}

class LfuDirectory final : public GpuDirectory {
 public:
  LfuDirectory(Stream& stream, const CacheConfig& config)
      : GpuDirectory(stream, config), counts_(stream.backend(), config.sentinel) {
    stream.fill(counts_.view(), 0);
  }

 private:
  void populate(GpuStream& stream, const Lines& lines, const Distinct& distinct) override {
    auto& sorter = stream.workspace<PairSort<std::int64_t>>();
    const std::int64_t n = distinct.capacity;
    const LfuKey key(requested());
    stream.launch_threads("count_uses", count_uses, n, lines, counts_.data(), distinct, key,
                          sorter.unsorted(n));
    stream.launch_threads("replace_rarest", replace_rarest, n, lines, counts_.data(), distinct, key,
                          sorter.sorted(stream, key.bits(lines.sets)));
  }

  Buffer<std::int64_t> counts_;  ///< By id.
};

}  // namespace

std::unique_ptr<CacheDirectory> make_lfu_directory(Stream& stream, const CacheConfig& config) {
  return std::make_unique<LfuDirectory>(stream, config);
}

}  // namespace embsim::EMBSIM_GPU
