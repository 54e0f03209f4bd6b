#pragma once

#include <cstdint>
#include <vector>

#include "core/ops/operator_table.h"

namespace embsim::plain {

/// One bag of a lookup, and where its output goes. Without pooling, each index is a bag of its own.
struct Bag {
  int feature;
  std::int64_t number;  ///< Counted within the feature, over all ranks.
  std::int64_t first_index;
  std::int64_t length;  ///< The number of indices in the bag.
  std::int64_t output_start;
};

/// The bags of a lookup in host memory whose shapes and offsets have been checked, in the order of
/// the output. Throws for an index outside its table.
std::vector<Bag> list_bags(const ForwardArgs& args);

/// One bag's output before it is rounded.
struct ExactBag {
  std::vector<double> values;
  std::vector<double> magnitudes;  ///< The same sums, over the terms' absolute values.
};

/// Pools one bag in fp64.
ExactBag pool(const ForwardArgs& args, const Bag& bag, const CachedRows& cache = {});

}  // namespace embsim::plain
