#include <utility>

#include "gpu/kernels/cache_directory.h"
#include "gpu/kernels/operators.h"

// Each lookup bids for its line, and the highest bid wins whatever the order of threads: this
// batch beats earlier ones, a hit beats any miss, and an earlier lookup beats a later.

namespace embsim::EMBSIM_GPU {
namespace {

using Bid = unsigned long long;  // The type that CUDA's atomics take.

/// The bid of this thread's lookup.
__device__ Bid bid_of(const Lines& lines, bool hit) {
  constexpr Bid kHit = 0x80000000;
  return static_cast<Bid>(lines.now) << 32 | (hit ? kHit : kHit - 1 - thread_in_grid());
}

__device__ LinearId looked_up(const Lines& lines, const Distinct& distinct) {
  return thread_in_grid() < distinct.capacity ? distinct.lookups[thread_in_grid()] : lines.sentinel;
}

/// Places the bids. One thread takes one lookup, and the first threads also count one distinct id
/// each.
EMBSIM_KERNEL bid_for_lines(const Lines lines, Bid* bids, const Distinct distinct) {
  if (const LinearId id = looked_up(lines, distinct); in_range(id, lines.sentinel))
    atomicMax(bids + lines.set_of(id), bid_of(lines, lines.tags[lines.set_of(id)] == id));
  if (!distinct.block_has_any()) return;
  const LinearId id = distinct.mine(lines);
  const bool real = in_range(id, lines.sentinel);
  count_probe(lines, distinct, real, real && lines.tags[lines.set_of(id)] != id);
}

/// Gives each line to the miss that won it. One thread takes one lookup.
EMBSIM_KERNEL take_lines(const Lines lines, const Bid* bids, const Distinct distinct) {
  const LinearId id = looked_up(lines, distinct);
  const bool won = in_range(id, lines.sentinel) && bids[lines.set_of(id)] == bid_of(lines, false);
  if (won) lines.tags[lines.set_of(id)] = id;
  count_over_block(&lines.totals->inserted, won);
}

class DirectDirectory final : public GpuDirectory {
 public:
  DirectDirectory(Stream& stream, const CacheConfig& config)
      : GpuDirectory(stream, config), bids_(stream.backend(), config.sets) {
    stream.fill(bids_.view(), 0);
  }

 private:
  void populate(GpuStream& stream, const Lines& lines, const Distinct& distinct) override {
    // A bid holds the clock's low 32 bits, so old ones would win once those wrap.
    if (std::exchange(wraps_, lines.now >> 32) != lines.now >> 32) stream.fill(bids_.view(), 0);
    stream.launch_threads("bid_for_lines", bid_for_lines, distinct.capacity, lines, bids_.data(),
                          distinct);
    stream.launch_threads("take_lines", take_lines, distinct.capacity, lines, bids_.data(),
                          distinct);
  }

  Buffer<Bid> bids_;
  std::int64_t wraps_ = 0;
};

}  // namespace

std::unique_ptr<CacheDirectory> make_direct_directory(Stream& stream, const CacheConfig& config) {
  return std::make_unique<DirectDirectory>(stream, config);
}

}  // namespace embsim::EMBSIM_GPU
