#pragma once

#include <cstddef>

#include "embsim/backend.h"
#include "embsim/batch.h"

namespace embsim {

/// A batch in the backend's memory, with the types that it came in. The host reads none of a batch
/// that is on a GPU, so making the copy takes no wait, and kernels must check its offsets.
class BatchCopy {
 public:
  explicit BatchCopy(const Backend& backend)
      : indices_(backend), offsets_(backend), weights_(backend) {}

  /// Checks and copies a batch that is in the host's memory or the backend's.
  void assign(Stream& stream, const JaggedView& batch);

  const JaggedView& view() const { return view_; }
  /// The batch's bags, with other indices in place of its own.
  JaggedView with(ConstAnyView indices) const {
    return {view_.shape, indices, view_.offsets, view_.per_sample_weights};
  }

 private:
  Buffer<std::byte> indices_, offsets_;
  Buffer<float> weights_;
  JaggedView view_;
};

}  // namespace embsim
