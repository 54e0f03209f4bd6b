#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "embsim/cache.h"

namespace embsim {

struct PolicyOptions {
  std::int64_t rows;  ///< As asked for. A policy may round it up.
  LinearId sentinel;
  int prefetch_depth = 0;  ///< The batches before this one whose lines are still locked.
  Multipass multipass{};
};

/// Totals since the start. Sentinels are not lookups.
struct PolicyCounts {
  std::int64_t lookups = 0;
  std::int64_t misses = 0;
  std::int64_t distinct_lookups = 0;  ///< Each id once a batch.
  std::int64_t distinct_misses = 0;
  std::optional<UvmCacheStats> uvm_cache_stats{};  ///< For FBGEMM's policies.
};

/// One cache under simulation, on the stream that it was made with.
class CachePolicy {
 public:
  CachePolicy() = default;
  CachePolicy(const CachePolicy&) = delete;
  CachePolicy& operator=(const CachePolicy&) = delete;
  virtual ~CachePolicy() = default;

  /// The rows that it really holds.
  virtual std::int64_t rows() const = 0;
  virtual std::int64_t sets() const = 0;
  virtual void access(View<const LinearId> batch) = 0;
  virtual PolicyCounts counts() const = 0;
};

std::unique_ptr<CachePolicy> make_cache_policy(std::string_view name, Stream& stream,
                                               const PolicyOptions& options);

// Each of these is a file in policies/, and has an entry in cache_policy.cpp.
std::unique_ptr<CachePolicy> make_fbgemm_cache(CacheAlgorithm algorithm, Stream& stream,
                                               const PolicyOptions& options);

}  // namespace embsim
