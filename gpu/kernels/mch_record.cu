#include <utility>

#include "core/portable/mch.h"
#include "core/portable/table_finder.h"
#include "gpu/kernels/operators.h"
#include "gpu/kernels/stream.h"

// A full history keeps a bucket's first lookups, so each lookup needs its rank in its bucket. The
// buckets of all maps are numbered in a row, and the batch is sorted stably by those numbers. A
// thread for each bucket then finds its lookups, and reserves room in its map's list for those that
// fit. A thread for each lookup copies it there.

namespace embsim::EMBSIM_GPU {
namespace {

using portable::TableFinder;

/// The sort takes this many bits for any fewer buckets too, so its launches do not depend on them.
constexpr int kBucketBits = 16;

struct RecordedTable : MchTable {
  bool operator==(const RecordedTable&) const = default;

  int first_bucket;  ///< Among the buckets of all maps.
};

/// The lookups that one bucket keeps, and where they go.
struct Append {
  RawId* ids;
  std::int32_t* steps;
  std::int32_t step;
  std::int32_t first;  ///< In the sorted batch.
  std::int32_t count;
};

__device__ std::int64_t add_to(std::int64_t* total, std::int64_t amount) {
  if (amount == 0) return 0;
  return static_cast<std::int64_t>(atomicAdd(reinterpret_cast<unsigned long long*>(total),
                                             static_cast<unsigned long long>(amount)));
}

EMBSIM_KERNEL mch_reserve_kernel(View<const RecordedTable> maps, View<const std::int32_t> sorted,
                                 View<Append> appends) {
  const std::int64_t number = thread_in_grid();
  if (number >= appends.size()) return;
  const RecordedTable& map = maps[last_started<std::int64_t>(
      0, maps.size() - 1, [&](std::int64_t t) { return maps[t].first_bucket <= number; })];
  const auto lookups_below = [&](std::int64_t limit) {
    return last_started<std::int64_t>(0, sorted.size(),
                                      [&](std::int64_t end) { return sorted[end - 1] < limit; });
  };
  const std::int64_t first = lookups_below(number);
  const std::int64_t lookups = lookups_below(number + 1) - first;

  const MchHistory history = map.history;
  MchHistory::Bucket& bucket = history.buckets[number - map.first_bucket];
  const std::int32_t capacity = portable::history_capacity(map.options, bucket.capacity, lookups);
  const auto kept =
      static_cast<std::int32_t>(std::min<std::int64_t>(lookups, capacity - bucket.size));
  bucket = {bucket.size + kept, capacity};
  add_to(&history.totals->uncounted, lookups - kept);
  const std::int64_t at = add_to(&history.totals->size, kept);
  appends[number] = {history.ids + at, history.steps + at, map.step,
                     static_cast<std::int32_t>(first), kept};
}

struct RecordWorkspace {
  const Backend& backend;
  PairSort<std::int32_t> sort{backend};
  Buffer<Append> appends{backend};
};

}  // namespace

void mch_record(Stream& stream, std::span<const MchTable> maps, const MapBatch& batch) {
  auto& gpu = static_cast<GpuStream&>(stream);
  auto& scratch = gpu.workspace<RecordWorkspace>();
  int buckets = 0;
  const RecordedTable* tables = upload_table(gpu, static_cast<int>(maps.size()), [&](int t) {
    return RecordedTable{maps[t], std::exchange(buckets, buckets + maps[t].layout.own_buckets)};
  });
  if (buckets == 0) return;

  const RawId* ids = batch.ids.data();
  const std::int64_t count = batch.runs.empty() ? 0 : batch.ids.size();
  Keyed<std::int32_t> sorted{};
  if (count > 0) {
    const TableFinder table_of(gpu, batch.runs);
    const Keyed<std::int32_t> keyed = scratch.sort.unsorted(count);
    gpu.for_each(count, [=] EMBSIM_DEVICE(std::int64_t i) {
      const int t = table_of(i);
      keyed.set(i, t == TableFinder::kNoTable
                       ? buckets
                       : tables[t].first_bucket + tables[t].layout.own_bucket_of(ids[i]));
    });
    sorted = scratch.sort.sorted(gpu, std::max(kBucketBits, bits_for(buckets)));
  }

  const View<Append> appends = scratch.appends.resize(buckets);
  gpu.launch_threads("mch_reserve", mch_reserve_kernel, buckets,
                     View(tables, std::ssize(maps), kMemory),
                     View<const std::int32_t>(sorted.keys, count, kMemory), appends);
  if (count == 0) return;
  gpu.for_each(count, [=] EMBSIM_DEVICE(std::int64_t i) {
    if (sorted.keys[i] == buckets) return;
    const Append append = appends[sorted.keys[i]];
    const std::int64_t rank = i - append.first;
    if (rank >= append.count) return;
    append.ids[rank] = ids[sorted.positions[i]];
    append.steps[rank] = append.step;
  });
}

}  // namespace embsim::EMBSIM_GPU
