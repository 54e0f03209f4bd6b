#include <algorithm>

#include "core/portable/mch.h"
#include "reference/simd/operators.h"

namespace embsim::simd {
namespace {

std::span<MchHistory::Bucket> buckets_of(const MchTable& map) {
  return {map.history.buckets, static_cast<std::size_t>(map.layout.own_buckets)};
}

/// Sets the buckets' capacities. A bucket that has none yet is empty, so its size is free to count
/// the batch's lookups meanwhile.
void set_capacities(std::span<const MchTable> maps, const MapBatch& batch) {
  for (const auto [table, first, count] : batch.runs) {
    const MchTable& map = maps[table];
    if (std::ranges::count(buckets_of(map), 0, &MchHistory::Bucket::capacity) == 0) continue;
    for (const RawId id : batch.ids.subview(first, count)) {
      MchHistory::Bucket& bucket = map.history.buckets[map.layout.own_bucket_of(id)];
      bucket.size += bucket.capacity == 0 ? 1 : 0;
    }
  }
  for (const MchTable& map : maps) {
    for (auto& [size, capacity] : buckets_of(map)) {
      const std::int32_t lookups = capacity == 0 ? std::exchange(size, 0) : 0;
      capacity = portable::history_capacity(map.options, capacity, lookups);
    }
  }
}

/// Copies to `to` the ids whose buckets have room, and returns how many those are.
std::int64_t keep(const MapLayout layout, MchHistory::Bucket* buckets, ConstRawIdView ids,
                  RawId* to) {
  if (layout.own_buckets == 1) {
    const auto kept = std::min<std::int64_t>(ids.size(), buckets->capacity - buckets->size);
    std::copy_n(ids.begin(), kept, to);
    buckets->size += static_cast<std::int32_t>(kept);
    return kept;
  }
  std::int64_t kept = 0;
  for (const RawId id : ids) {
    auto& [size, capacity] = buckets[layout.own_bucket_of(id)];
    if (size == capacity) continue;
    ++size;
    to[kept++] = id;
  }
  return kept;
}

}  // namespace

void mch_record(Stream& /*stream*/, std::span<const MchTable> maps, const MapBatch& batch) {
  set_capacities(maps, batch);
  for (const auto [table, first, count] : batch.runs) {
    const MchHistory& history = maps[table].history;
    auto& [size, uncounted] = *history.totals;
    const std::int64_t kept = keep(maps[table].layout, history.buckets,
                                   batch.ids.subview(first, count), history.ids + size);
    std::fill_n(history.steps + size, kept, maps[table].step);
    size += kept;
    uncounted += count - kept;
  }
}

}  // namespace embsim::simd
