#include "core/element_math.h"
#include "sim/cache_policy.h"

namespace embsim {
namespace {

/// Drives the backend's own directory, so that a simulated hit rate is the kernel's.
class FbgemmCache final : public CachePolicy {
 public:
  FbgemmCache(Stream& stream, const CacheConfig& config, int depth)
      : stream_(stream), directory_(make_cache_directory(stream, config)), depth_(depth) {}

  std::int64_t rows() const override { return sets() * directory_->config().ways(); }
  std::int64_t sets() const override { return directory_->config().sets; }

  void access(View<const LinearId> batch) override {
    if (directory_->locked_batches() > depth_) directory_->release();
    directory_->prefetch(stream_, batch);
  }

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
  int depth_;
};

}  // namespace

std::unique_ptr<CachePolicy> make_fbgemm_cache(CacheAlgorithm algorithm, Stream& stream,
                                               const PolicyOptions& options) {
  CacheConfig config{.sentinel = options.sentinel,
                     .algorithm = algorithm,
                     .locking = options.prefetch_depth > 0,
                     .multipass = options.multipass};
  config.sets = ceil_div<std::int64_t>(options.rows, config.ways());
  return std::make_unique<FbgemmCache>(stream, config, options.prefetch_depth);
}

}  // namespace embsim
