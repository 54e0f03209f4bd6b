#include "core/element_math.h"
#include "sim/cache_policy.h"

namespace embsim {
namespace {

/// Drives the backend's own directory, so that a simulated hit rate is the kernel's.
class FbgemmCache final : public CachePolicy {
 public:
  FbgemmCache(Stream& stream, const CacheGeometry& geometry)
      : stream_(stream), directory_(make_cache_directory(stream, geometry)) {}

  std::int64_t rows() const override { return sets() * directory_->geometry().ways(); }
  std::int64_t sets() const override { return directory_->geometry().sets; }

  void access(View<const LinearId> batch) override { directory_->prefetch(stream_, batch); }

  PolicyCounts counts() const override {
    const CacheCounters counters = directory_->counters(stream_);
    return {.lookups = counters.lookups,
            .misses = counters.misses,
            .distinct_lookups = counters.distinct_lookups,
            .distinct_misses = counters.distinct_misses,
            .uvm_cache_stats = counters.uvm};
  }

 private:
  Stream& stream_;
  std::unique_ptr<CacheDirectory> directory_;
};

}  // namespace

std::unique_ptr<CachePolicy> make_fbgemm_cache(CacheAlgorithm algorithm, Stream& stream,
                                               const CacheSize& size) {
  CacheGeometry geometry{.sentinel = size.sentinel, .algorithm = algorithm};
  geometry.sets = ceil_div<std::int64_t>(size.rows, geometry.ways());
  return std::make_unique<FbgemmCache>(stream, geometry);
}

}  // namespace embsim
