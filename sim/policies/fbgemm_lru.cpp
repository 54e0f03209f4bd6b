#include "core/element_math.h"
#include "sim/cache_policy.h"

namespace embsim {
namespace {

/// Drives the backend's own directory, so that a simulated hit rate is the kernel's.
class FbgemmLru final : public CachePolicy {
 public:
  FbgemmLru(Stream& stream, const CacheSize& size)
      : stream_(stream),
        directory_(make_lru_directory(
            stream, {ceil_div<std::int64_t>(size.rows, kCacheWays), size.sentinel})) {}

  std::int64_t rows() const override { return directory_->geometry().sets * kCacheWays; }

  void access(View<const LinearId> batch) override { directory_->prefetch(stream_, batch); }

  PolicyCounts counts() const override {
    const CacheCounters counters = directory_->counters(stream_);
    return {.lookups = counters.lookups,
            .misses = counters.misses,
            .distinct_lookups = counters.distinct_lookups,
            .distinct_misses = counters.uvm.num_unique_misses,
            .uvm_cache_stats = counters.uvm};
  }

 private:
  Stream& stream_;
  std::unique_ptr<CacheDirectory> directory_;
};

}  // namespace

std::unique_ptr<CachePolicy> make_fbgemm_lru(Stream& stream, const CacheSize& size) {
  return std::make_unique<FbgemmLru>(stream, size);
}

}  // namespace embsim
