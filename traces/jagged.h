#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "embsim/batch.h"

// For putting a batch together from pieces of others.

namespace embsim {

template <class T>
void append_all(std::vector<T>& to, const std::vector<T>& from) {
  to.insert(to.end(), from.begin(), from.end());
}

/// Appends the elements [first, last) of `from`. An empty `from` is a column that is not kept.
template <class T>
void append_range(std::vector<T>& to, const std::vector<T>& from, std::int64_t first,
                  std::int64_t last) {
  if (from.empty()) return;
  if (last - first == 1) {
    to.push_back(from[first]);
  } else {
    to.insert(to.end(), from.begin() + first, from.begin() + last);
  }
}

/// Appends the bags [first, last) of `from`, with their weights. The caller sets `to.shape`.
[[gnu::always_inline]] inline void append_bags(JaggedBatch& to, const JaggedBatch& from,
                                               std::int64_t first, std::int64_t last) {
  const std::int64_t start = from.offsets[first];
  const std::int64_t shift = std::ssize(to.indices) - start;
  append_range(to.indices, from.indices, start, from.offsets[last]);
  append_range(to.per_sample_weights, from.per_sample_weights, start, from.offsets[last]);
  append_range(to.offsets, from.offsets, first + 1, last + 1);
  for (std::int64_t& offset : std::span(to.offsets).last(last - first)) offset += shift;
}

}  // namespace embsim
