#pragma once

#include <memory>

#include "check/ops/lookup.h"
#include "runtime/tables/tbe/row_cache.h"

namespace embsim {

/// The cache of a problem that has `cache_lines`; for any other it does nothing. It has one set, so
/// rows are evicted and some lookups find no line, and it leaves table 1 uncached.
class SmallCache {
 public:
  /// Prefetches other rows, and then the batch. `args` is in the stream's memory.
  SmallCache(Stream& stream, const ForwardInputs& inputs, const ForwardArgs& args,
             const Optimizer& optimizer = {});

  CachedRows rows() const { return cache_ ? cache_->at(locations_.view()) : CachedRows(); }
  /// Brings the rows home, some by eviction and the rest by a flush.
  void write_back(Stream& stream);

 private:
  void prefetch_every(Stream& stream, LinearId stride);

  std::unique_ptr<RowCache> cache_;
  Buffer<LinearId> ids_;
  Buffer<CacheLine> locations_;
};

}  // namespace embsim
