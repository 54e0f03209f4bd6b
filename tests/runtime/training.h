#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "core/portable/random.h"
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

/// Only its steps, for a module of any class. Returns every output and weight gradient.
template <class Embedding>
std::vector<float> run_steps(
    Stream& stream, Embedding& module, const Course& course,
    const std::function<void()>& after_each = [] {}) {
  Buffer<float> output(stream.backend());
  Buffer<float> weight_gradients(stream.backend());
  std::vector<float> results;
  const std::int64_t steps = std::ssize(course.batches);
  for (std::int64_t step = 0, prefetched = 1; step < steps; ++step) {
    const JaggedView batch = course.batches[step].view();
    module.forward(stream, batch, output.resize(module.output_size(batch)));
    while (course.ahead > 0 && prefetched < std::min(step + course.ahead + 1, steps)) {
      module.prefetch(stream, course.batches[prefetched++].view());
    }
    module.backward(stream, output.view(),
                    weight_gradients.resize(batch.per_sample_weights.size()));
    for (const Buffer<float>* values : {&output, &weight_gradients})
      std::ranges::copy(values->to_host(stream), std::back_inserter(results));
    after_each();
  }
  return results;
}

}  // namespace embsim::test
