#pragma once

#include <algorithm>

#include "core/ops/operator_table.h"

namespace embsim::plain {

/// The rows of a collision map that belong to one bucket.
struct BucketSlots {
  static BucketSlots numbered(const MapLayout& layout, int bucket) {
    const std::int64_t each = layout.slots.total / layout.slots.parts;
    const std::int64_t left_over = layout.slots.total % layout.slots.parts;
    return {bucket, bucket * each + std::min<std::int64_t>(bucket, left_over) - layout.first_row,
            each + (bucket < left_over ? 1 : 0)};
  }

  static BucketSlots of(const MapLayout& layout, std::uint64_t id) {
    const std::uint64_t span = layout.buckets.size;
    const std::uint64_t buckets = layout.buckets.count;
    return numbered(layout,
                    static_cast<int>(span > 0 && id / span < buckets ? id / span : id % buckets));
  }

  int bucket;
  Row first;
  std::int64_t size;
};

}  // namespace embsim::plain
