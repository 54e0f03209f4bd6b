#include "gpu/kernels/cache_directory.h"
#include "gpu/kernels/operators.h"

// A thread takes one lookup, in both kernels. Each lookup bids for its line, and the lowest bid
// wins whatever the order of threads: a hit beats any miss, and an earlier lookup beats a later.
// The winner withdraws its bid, so that no bid outlives its batch.

namespace embsim::EMBSIM_GPU {
namespace {

/// A lookup's position, with `kMissed` added for a miss.
using Bid = unsigned;

constexpr Bid kMissed = 1U << 31;
constexpr Bid kNoBid = ~0U;

/// Only the first of a warp's lookups of an id bids, and only if it would lead.
EMBSIM_KERNEL bid_for_lines(const Lines lines, const Lookups lookups, Bid* bids) {
  const Lookup lookup = lookups.take(lines);
  const CacheLine line = lines.set_of(lookup.id);
  bool hit = false;
  if (lookup.uses > 0) {
    hit = lines.tags[line] == lookup.id;
    const Bid bid = static_cast<Bid>(thread_in_grid()) | (hit ? 0 : kMissed);
    if (bid < load_volatile(bids + line)) atomicMin(bids + line, bid);
  }
  lookups.record(lines, lookup, hit ? line : kNotCached);
}

/// Gives each line to the miss that won it.
EMBSIM_KERNEL take_lines(const Lines lines, const Lookups lookups, Bid* bids) {
  const std::int64_t i = thread_in_grid();
  const LinearId id = i < lookups.count ? lookups.ids[i] : lines.sentinel;
  const CacheLine line = lines.set_of(id);
  const Bid lowest = in_range(id, lines.sentinel) ? load_volatile(bids + line) : kNoBid;
  const bool won = lowest != kNoBid && (lowest & ~kMissed) == i;
  const bool inserts = won && lowest >= kMissed;
  if (won) store_volatile(bids + line, kNoBid);
  if (inserts) lines.tags[line] = id;
  count_over_block(&lines.totals->inserted, inserts);
}

class DirectDirectory final : public GpuDirectory {
 public:
  DirectDirectory(Stream& stream, const CacheConfig& config)
      : GpuDirectory(stream, config), bids_(stream.backend(), config.sets) {
    stream.fill(bids_.view(), 0xff);
  }

 private:
  void populate(GpuStream& stream, const Step& step) override {
    const std::int64_t n = step.lookups.count;
    stream.launch_threads("bid_for_lines", bid_for_lines, n, step.lines, step.lookups,
                          bids_.data());
    stream.launch_threads("take_lines", take_lines, n, step.lines, step.lookups, bids_.data());
  }

  Buffer<Bid> bids_;  ///< By line.
};

}  // namespace

std::unique_ptr<CacheDirectory> make_direct_directory(Stream& stream, const CacheConfig& config) {
  return std::make_unique<DirectDirectory>(stream, config);
}

}  // namespace embsim::EMBSIM_GPU
