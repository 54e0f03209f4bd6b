#pragma once

#include <algorithm>
#include <cstdint>

#include "core/portable/element_math.h"
#include "embsim/types.h"

namespace embsim {

/// Splits `total` things in a row into `parts` runs. The first runs are one longer if need be.
struct EvenSplit {
  /// The first thing of a run. `part` may be `parts`, which gives `total`.
  EMBSIM_HOST_DEVICE std::int64_t first(std::int64_t part) const {
    if (parts == 1) return part * total;  // Dividing is slow.
    return part * (total / parts) + (part < total % parts ? part : total % parts);
  }
  EMBSIM_HOST_DEVICE std::int64_t size(std::int64_t part) const {
    return first(part + 1) - first(part);
  }
  /// The run that holds a thing.
  EMBSIM_HOST_DEVICE int part_of(std::int64_t thing) const {
    const std::int64_t shorter = total / parts;
    const std::int64_t longer_runs = total % parts;
    return static_cast<int>(thing < longer_runs * (shorter + 1) ? thing / (shorter + 1)
                                                                : (thing - longer_runs) / shorter);
  }

  bool operator==(const EvenSplit&) const = default;

  std::int64_t total;
  std::int64_t parts;
};

/// The row of an id under `IdMode::modulo`.
inline Row fold(RawId id, std::int64_t rows) {
  const Row rest = id % rows;
  return rest < 0 ? rest + rows : rest;
}

/// Consecutive rows of a table.
struct RowRange {
  /// One of `count` blocks of a dense table, as in TorchRec: the last may be short, or empty.
  static RowRange block(std::int64_t rows, int index, int count) {
    const auto size = ceil_div<std::int64_t>(rows, count);
    const Row start = std::min(index * size, rows);
    return {start, std::min(size, rows - start)};
  }

  Row end() const { return first + count; }

  Row first;
  std::int64_t count;
};

/// The one rule by which stores, maps and routing all find an id's bucket.
struct Buckets {
  static constexpr int kMost = 1 << 16;

  /// Buckets that take equal runs of the ids in [0, span), or with a span of 0 go by remainder.
  static Buckets over(std::int64_t span, int count) {
    return {ceil_div<std::int64_t>(span, count), count};
  }

  /// Whether an id lies in one of the buckets' runs. Any other id goes by its remainder.
  EMBSIM_HOST_DEVICE bool covers(RawId id) const {
    return size > 0 && static_cast<std::uint64_t>(id) / size < static_cast<std::uint64_t>(count);
  }
  EMBSIM_HOST_DEVICE int of(RawId id) const {
    if (count == 1) return 0;
    const auto bits = static_cast<std::uint64_t>(id);
    return static_cast<int>(covers(id) ? bits / size : bits % count);
  }
  bool operator==(const Buckets&) const = default;

  std::int64_t size;
  int count;
};

}  // namespace embsim
