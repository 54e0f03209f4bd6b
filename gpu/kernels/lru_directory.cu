#include "gpu/kernels/cache_sets.h"
#include "gpu/kernels/operators.h"

namespace embsim::EMBSIM_GPU {
namespace {

/// Stamps the hits, and keys each miss by its set; other ids sort behind all sets. One thread takes
/// one distinct id, and a warp reads its lanes' sets together.
EMBSIM_KERNEL
stamp_hits(const Lines lines, std::int64_t* stamps, const Distinct distinct,
           const Keyed<std::int32_t> out) {
  const std::int64_t i = thread_in_grid();
  if (i < distinct.capacity) out.set(i, lines.sets);
  if (!distinct.block_has_any()) return;

  const LinearId id = distinct.mine(lines);
  const CacheLine line = find_line(lines, id);
  const bool real = in_range(id, lines.sentinel);
  const bool missed = real && line == kNotCached;
  if (line != kNotCached) stamps[line] = lines.now;
  if (missed) out.keys[i] = lines.set_of(id);
  count_probe(lines, distinct, real, missed);
}

/// Inserts the misses. A warp serves one set at a time, with a lane for each way. The set's k-th
/// smallest miss takes its k-th oldest line, unless that is locked or just used.
EMBSIM_KERNEL
replace_oldest(const Lines lines, std::int64_t* stamps, const Distinct distinct,
               const Keyed<std::int32_t> misses) {
  const auto set_at = [&](std::int64_t i) { return misses.keys[i]; };
  serve_sets(lines, distinct, misses.positions, set_at, [&](CacheLine first_line, LinearId id) {
    const std::int64_t victim = sort_ways(stamps[first_line + lane_in_warp()]);
    __syncwarp();  // Each stamp is read by one lane and written by another.
    if (id < 0 || victim / kCacheWays > lines.released) return kNotCached;
    const CacheLine line = first_line + static_cast<int>(victim % kCacheWays);
    stamps[line] = lines.now;
    return line;
  });
}

class LruDirectory final : public GpuDirectory {
 public:
  LruDirectory(Stream& stream, const CacheConfig& config)
      : GpuDirectory(stream, config), stamps_(stream.backend(), config.sets * kCacheWays) {
    stream.fill(stamps_.view(), 0);
  }

 private:
  void populate(GpuStream& stream, const Lines& lines, const Distinct& distinct) override {
    auto& sorter = stream.workspace<PairSort<std::int32_t>>();
    const std::int64_t n = distinct.capacity;
    stream.launch_threads("stamp_hits", stamp_hits, n, lines, stamps_.data(), distinct,
                          sorter.unsorted(n));
    stream.launch_threads("replace_oldest", replace_oldest, n, lines, stamps_.data(), distinct,
                          sorter.sorted(stream, bits_for(lines.sets)));
  }

  Buffer<std::int64_t> stamps_;
};

}  // namespace

std::unique_ptr<CacheDirectory> make_lru_directory(Stream& stream, const CacheConfig& config) {
  return std::make_unique<LruDirectory>(stream, config);
}

}  // namespace embsim::EMBSIM_GPU
