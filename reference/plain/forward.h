#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "embsim/forward.h"

namespace embsim::plain {

/// One bag's output before it is rounded. Without pooling, each index is a bag of its own.
struct ExactBag {
  int feature;
  std::int64_t bag;  ///< Counted within the feature, over all ranks.
  std::int64_t first_index;
  std::int64_t length;  ///< Indices in it.
  std::int64_t output_start;
  std::span<const double> values;
  std::span<const double> magnitudes;  ///< The same sums, over the terms' absolute values.
};

/// Computes every bag of a lookup in host memory whose shapes and offsets have been checked.
/// `visit` is called from several threads, and must not throw.
void for_each_exact_bag(const ForwardArgs& args, int threads,
                        const std::function<void(const ExactBag&)>& visit);

}  // namespace embsim::plain
