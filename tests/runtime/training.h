#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "core/random.h"
#include "embsim/embedding.h"

namespace embsim::test {

/// A module, and the batches that it is to be trained on.
struct Course {
  EmbeddingOptions options;
  std::vector<JaggedBatch> batches{};
  int ahead = 0;  ///< The batches that are prefetched between a forward and its backward.
};

/// Mixed widths and placements, any optimizer, perhaps VBE, and an LRU cache that is too small.
Course any_course(std::uint64_t seed);

/// All that a course leaves behind.
struct Training {
  std::vector<std::byte> results;  ///< Every output and weight gradient, then tables and state.
  std::vector<std::vector<LinearId>> cache_states;  ///< After each step.
  CacheCounters counters;
  bool finite = true;  ///< NaN would hide a difference.
};

/// Each step's gradient is its own output, so one stale row spoils all that follows.
Training train(Stream& stream, const Course& course);

}  // namespace embsim::test
