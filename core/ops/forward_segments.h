#pragma once

#include <cstdint>
#include <vector>

#include "core/portable/cached_rows.h"
#include "core/portable/row_coding.h"

namespace embsim {

/// Consecutive bags that read one table and whose outputs are evenly spaced: a feature, or under
/// VBE one rank's part of a feature. Seen as segments, fixed and variable batches need one kernel.
struct ForwardSegment {
  /// Where a row is: in `line` if the row is cached, and else in the table.
  EMBSIM_HOST_DEVICE StoredRow find(const CachedRows& cache, CacheLine line, Row row) const {
    return line == kNotCached ? row_of(weights, dtype, row, stride) : cache.lines[line];
  }

  const void* weights;
  std::int64_t rows;
  std::int64_t first_bag;
  std::int64_t bags;
  std::int64_t output_start;   ///< The first bag's first output element.
  std::int64_t output_stride;  ///< Elements from one bag's output to the next.
  int dim;
  int feature;
  int stride;        ///< Elements from one row to the next.
  DType dtype;       ///< Rows that were quantised to 16 bits are fp16 like any others.
  RowCoding coding;  ///< The layout of a quantised row, if `dtype` is uint8.

  bool operator==(const ForwardSegment&) const = default;
};

/// Replaces `segments` with the non-empty ones of a pooled lookup.
void list_segments(const ForwardArgs& args, std::vector<ForwardSegment>& segments);

}  // namespace embsim
