#pragma once

#include "embsim/cache.h"
#include "embsim/unique.h"

namespace embsim::simd {

/// Collects what a directory's probe of one batch did not find, and does that probe's accounts.
class BatchMisses {
 public:
  explicit BatchMisses(const Backend& backend)
      : absent_(backend), ids_(backend), counts_(backend), length_(backend, 1) {}

  /// Room for the ids that are absent, with their repeats and sentinels.
  LinearId* room_for(std::int64_t ids) { return absent_.resize(ids).data(); }

  /// Deduplicates the ids that were written to `room_for`, up to `end`, and adds the batch to
  /// `counters`.
  void count(Stream& stream, const LinearId* end, LinearId sentinel, std::int64_t distinct_hits,
             CacheCounters& counters) {
    const std::int64_t absent = end - absent_.data();
    embsim::get_unique_indices(stream, absent_.view().subview(0, absent), sentinel,
                               {ids_.resize(absent), length_.view(), counts_.resize(absent)});
    size_ = *length_.data();
    counters.uvm.num_calls += 1;
    counters.uvm.num_requested_indices += absent_.size();
    counters.uvm.num_unique_indices += distinct_hits + size_;

    const std::int64_t sentinels = size_ > 0 && id(size_ - 1) == sentinel ? uses(--size_) : 0;
    counters.uvm.num_unique_misses += size_;
    counters.lookups += absent_.size() - sentinels;
    counters.misses += absent - sentinels;
    counters.distinct_lookups += distinct_hits + size_;
  }

  /// The distinct real ids, ascending, and how often the batch uses each.
  std::int64_t size() const { return size_; }
  LinearId id(std::int64_t miss) const { return ids_.data()[miss]; }
  std::int32_t uses(std::int64_t miss) const { return counts_.data()[miss]; }

 private:
  LinearIdBuffer absent_;
  LinearIdBuffer ids_;
  Buffer<std::int32_t> counts_;
  Buffer<std::int32_t> length_;
  std::int64_t size_ = 0;
};

}  // namespace embsim::simd
