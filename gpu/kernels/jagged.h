#pragma once

#include <algorithm>
#include <cstdint>

#include "core/portable/features.h"
#include "gpu/kernels/threads.h"

namespace embsim::EMBSIM_GPU {

/// A batch as kernels see it. Nothing on the host has read its contents.
struct Jagged : portable::Bags {
  using Bags::Bags;

  /// The threads that give each index and each offset one of its own.
  std::int64_t threads_to_check() const { return std::max(indices.size(), offsets.size()); }

  /// Checks that the offsets rise from 0 to `end`, or past it if they may, or to the start of any
  /// padding. The whole grid calls.
  __device__ void check_offsets(std::int64_t end, bool may_pass_end, FaultLog faults) const {
    const std::int64_t threads = std::int64_t{gridDim.x} * kBlockThreads;
    for (std::int64_t i = thread_in_grid(); i < offsets.size(); i += threads) {
      const std::int64_t offset = offsets[i];
      const bool falls = i == 0 ? offset != 0 : offset < offsets[i - 1];
      const bool misses_end =
          i + 1 == offsets.size() && (may_pass_end ? offset < end : offset != end);
      if (falls || (misses_end && !starts_padding(offset))) faults.note(Fault::bad_offset, i);
    }
  }
};

/// Finds the feature that each position in `indices` belongs to. The whole block builds it, for the
/// positions that it handles; those seldom span two features, and then no thread has to search.
template <class Feature>
class FeatureFinder {
 public:
  __device__ FeatureFinder(const Feature* features, int count, IntArray offsets, std::int64_t first,
                           std::int64_t last)
      : features_(features), offsets_(offsets) {
    for (int base = 1; base < count; base += kBlockThreads) {
      const int f = base + static_cast<int>(threadIdx.x);
      const std::int64_t start = f < count ? start_of(f) : last + 1;
      low_ += __syncthreads_count(start <= first);
      high_ += __syncthreads_count(start <= last);
    }
  }

  __device__ const Feature& at(std::int64_t position) const {
    return features_[last_started(low_, high_, [&](int f) { return start_of(f) <= position; })];
  }

 private:
  __device__ std::int64_t start_of(int f) const { return offsets_[features_[f].first_bag]; }

  const Feature* features_;
  IntArray offsets_;
  int low_ = 0;
  int high_ = 0;
};

}  // namespace embsim::EMBSIM_GPU
